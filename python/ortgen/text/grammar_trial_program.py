"""The program that grammar_trial.py runs. It imports nothing of ortgen's, so that it starts quickly."""

import json
import os
import runpy
import sys
from pathlib import Path

STARTED = b"started"


class _StandInTokenizer:
    """The bytes, then the named tokens, then blanks. It is far quicker to index than a real vocabulary."""

    bos_token_id, eos_token_id = None, 256

    def __init__(self, names: list[str], size: int) -> None:
        self.tokens = [bytes([byte]) for byte in range(256)] + [name.encode() for name in ("<end>", *names)]
        self.special_token_ids = list(range(256, len(self.tokens)))
        self.tokens += [b""] * (size - len(self.tokens))

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


def _try_standard_input() -> None:
    from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

    grammar, names, size, cpu_seconds = json.load(sys.stdin.buffer)
    try_and_exit = runpy.run_path(str(Path(__file__).parents[1] / "_os.py"))["try_and_exit"]
    tokenizer = LLTokenizer(TokenizerWrapper(_StandInTokenizer(names, size)), slices=[])
    os.write(sys.stdout.fileno(), STARTED)
    try_and_exit(lambda: LLMatcher(tokenizer, grammar, log_level=0).compute_bitmask(), cpu_seconds)


if __name__ == "__main__":
    _try_standard_input()
