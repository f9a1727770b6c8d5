"""How byte-level tokenizers cut a text into words. A GGUF file only names its rule, in tokenizer.ggml.pre."""

from collections.abc import Mapping
from dataclasses import dataclass

from tokenizers import Regex, pre_tokenizers

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


@dataclass(frozen=True)
class Splitter:
    """One rule, with what else the tokenizers that use it have in common."""

    pattern: str | None = None  # of a word; by default GPT-2's
    single_digits: bool = False  # Digits are cut apart first.
    whole_words: bool = False  # A word that is a token is taken whole, whatever the merges would make of it.
    adds_bos: bool = False  # unless the file says
    nfc: bool = False

    def pre_tokenizer(self) -> pre_tokenizers.PreTokenizer:
        steps: list[pre_tokenizers.PreTokenizer] = []
        if self.single_digits:
            steps.append(pre_tokenizers.Digits(individual_digits=True))
        if self.pattern:
            steps.append(pre_tokenizers.Split(Regex(self.pattern), "isolated"))
        bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not self.pattern)
        return pre_tokenizers.Sequence([*steps, bytewise]) if steps else bytewise


def _by_letters(number: str, marks: str = "") -> str:
    letters = rf"[\p{{L}}{marks}]+" if marks else r"\p{L}+"
    return rf"{_CONTRACTION}|{_LEAD}{letters}|{number}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(number: str, ending: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_RULES = {
    "gpt-2 phi-2 mpt olmo": Splitter(),
    "smollm starcoder refact": Splitter(single_digits=True),
    "llama-bpe llama3 llama-v3 lfm2": Splitter(_by_letters(_THREE_DIGITS), whole_words=True, adds_bos=True),
    "dbrx smaug-bpe": Splitter(_by_letters(_THREE_DIGITS)),
    "qwen2 deepseek-r1-qwen": Splitter(_by_letters(_DIGIT), nfc=True),
    "qwen35": Splitter(_by_letters(_DIGIT, r"\p{M}"), nfc=True),
    "tekken pixtral": Splitter(_by_case(_DIGIT), whole_words=True, adds_bos=True),
    "gpt-4o": Splitter(_by_case(_THREE_DIGITS, f"{_CONTRACTION}?")),
}
SPLITTERS: Mapping[str, Splitter] = {name: rule for names, rule in _RULES.items() for name in names.split()}
