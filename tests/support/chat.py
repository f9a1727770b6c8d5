"""The chat layer with a script or a random walk in the model's place, and small templates in each format."""

import json
import random
import re

import numpy as np
from tokenizers import AddedToken

import ortgen as og
from ortgen.api.handle import unwrap
from ortgen.chat.prompt_limit import PromptLimit
from ortgen.chat.prompter import Prompter
from ortgen.chat.request import ChatRequest
from ortgen.sources.folder import ModelFolder
from ortgen.tasks.text.job import chat_job
from ortgen.tasks.text.reply_text import ReplyText
from ortgen.text.grammar import GrammarCompiler
from support.checkpoints import train_byte_level

QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
WEATHER = {
    "name": "weather",
    "description": "Tells the weather.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Its name."},
            "days": {"type": "integer", "minimum": 1, "maximum": 7, "description": "How many."},
            "metric": {"type": "boolean", "description": "Or not."},
            "near": {"type": "object", "description": "A place."},
            "zip": {"type": "string", "description": "A code."},
        },
        "required": ["city"],
    },
}
TOOLS = [WEATHER, {"name": "weather.all", "description": "Tells it all."}]
ARGUMENTS = {"city": 'Tromsø "}, <b>\n(x)', "days": 2, "metric": True, "near": {"a": [1.5, "b"]}, "zip": "0150"}
CALLS = [("weather", ARGUMENTS), ("weather.all", {})]

_CORPUS = ['{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call> <think>\n\nthe answer is 12}, ['] * 3
# Tags of these shapes are tokens of their own in real vocabularies.
TAG = re.compile(r"<[|｜][^<>\s]+?>|<[a-z_]+\|>|\[/?[A-Z_]{4,}\]|</?(?:s|think|tool_call|tool_response)>")  # noqa: RUF001

_RESULT = "{% elif m.role == 'tool' %}<|tool|>{{ m.content }}<|stop|>"
_TEMPLATE = """{% if tools %}<|system|>{{ tools | tojson }}<|stop|>{% endif %}
{%- for m in messages %}{% if m.tool_calls %}<|assistant|>{{ m.content }}BEFORE
{%- for call in m.tool_calls %}{% set name, arguments = call.function.name, call.function.arguments %}CALL
{%- endfor %}AFTER<|stop|>RESULT{% else %}<|{{ m.role }}|>{{ m.content }}<|stop|>{% endif %}{% endfor %}
{%- if add_generation_prompt %}<|assistant|>{% endif %}{# <|user|> #}"""
_OBJECT = '{"name": "{{ name }}", "arguments": {{ arguments | tojson }}'
_GEMMA_VALUE = """{% macro value(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}
{%- for k, x in v.items() %}{{ ',' if not loop.first }}{{ k }}:{{ value(x) }}{% endfor %}}
{%- elif v is iterable %}[{% for x in v %}{{ ',' if not loop.first }}{{ value(x) }}{% endfor %}]
{%- else %}{{ v | tojson }}{% endif %}{% endmacro %}"""
_KEYWORDS = "{{ name }}({% for k, v in arguments.items() %}{{ ', ' if not loop.first }}{{ k }}={{ VALUE }}{% endfor %})"
_COMMA, _NEWLINE = "{{ ', ' if not loop.first }}", "{{ '\\n' if not loop.first }}"


def _template(call, before="", after=""):
    return (
        _TEMPLATE.replace("BEFORE", before)
        .replace("AFTER", after)
        .replace("RESULT", _RESULT)
        .replace("CALL\n", call + "\n")
    )


TEMPLATES = {
    "Hermes": _template(_NEWLINE + "<tool_call>\n" + _OBJECT + "}\n</tool_call>"),
    "Qwen XML": _template(
        _NEWLINE + "<tool_call>\n<function={{ name }}>\n{% for k, v in arguments.items() %}<parameter={{ k }}>\n"
        "{{ v | tojson if v is mapping else v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
    ),
    "Llama 3": _template('{"name": "{{ name }}", "parameters": {{ arguments | tojson }}}'),
    "Mistral list": _template(
        "{{ raise_exception('bad id') if call.id | length != 9 }}" + _COMMA + _OBJECT + ', "id": "{{ call.id }}"}',
        "[TOOL_CALLS][",
        "]",
    ),
    "Mistral": _template("[TOOL_CALLS]{{ name }}[ARGS]{{ arguments | tojson }}"),
    "Phi-4": _template(_COMMA + _OBJECT + "}", "<|tool_call|>[", "]<|/tool_call|>"),
    "Granite 3": _template(_COMMA + _OBJECT + "}", "<|tool_call|>[", "]"),
    "Gemma 4": _GEMMA_VALUE + _template("<|tool_call>call:{{ name }}{{ value(arguments) }}<tool_call|>"),
    "LFM2": _template(
        _COMMA + _KEYWORDS.replace("VALUE", "v | tojson if v is mapping else '%r' % v"),
        "<|tool_call_start|>[",
        "]<|tool_call_end|>",
    ),
    "OLMo 3": _template(_NEWLINE + _KEYWORDS.replace("VALUE", "v | tojson"), "<function_calls>", "</function_calls>"),
    "gpt-oss": _template(" to=functions.{{ name }}<|channel|>commentary json<|message|>{{ arguments | tojson }}"),
}


def call_message(calls, **fields):
    """An assistant's message with these names and arguments."""
    listed = [
        {"id": f"abcdefgh{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": listed, **fields}


def calls_of(completion):
    return [(call.name, json.loads(call.arguments)) for call in completion.tool_calls]


class Chat:
    """A tokenizer in which the template's tags are `special` tokens, ordinary `added` ones, or `plain` text."""

    def __init__(self, folder, template, tags="special", extra_tags=(), max_tokens=100_000):
        backend = train_byte_level(_CORPUS, 330, ["<|stop|>", "<s>"])
        if tags != "plain":
            names = dict.fromkeys([*TAG.findall(template), *extra_tags])
            backend.add_tokens(
                [
                    AddedToken(name, special=tags == "special", normalized=False)
                    for name in names
                    if name not in ("<|stop|>", "<s>")
                ]
            )
        folder.mkdir(exist_ok=True)
        backend.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|stop|>", "bos_token": "<s>"}))
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        self.backend, self.tokenizer, self.end = backend, unwrap(og.Tokenizer(folder)), 0
        self.grammars = GrammarCompiler(ModelFolder(folder), backend.get_vocab_size(), [self.end])
        self.prompter = Prompter(self.tokenizer, PromptLimit(max_tokens), self.grammars.compile)

    def render(self, messages=QUESTION, **options):
        return self.prompter.render(ChatRequest(messages, **options))

    def prepare(self, messages=QUESTION, **options):
        return self.prompter.prepare(ChatRequest(messages, **options))

    def generate(self, prompt, choose, stop=(), limit=2000):
        """The completion and its events. `choose` takes the ids that the grammar allows, and returns one or None."""
        matcher = self.grammars.compile(*prompt.guidance) if prompt.guidance else None
        reply, events, token, size = (
            ReplyText(chat_job(prompt, {}, stop), self.tokenizer),
            [],
            None,
            self.backend.get_vocab_size(),
        )
        for _ in range(limit):
            mask = matcher.compute_bitmask() if matcher else b"\xff" * size
            assert not (matcher and matcher.is_error()), matcher.get_error()
            token = choose(
                np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")[:size]).tolist()
            )
            if token in (None, self.end):
                break
            assert not matcher or matcher.consume_tokens([token]), matcher.get_error()
            events += reply.add(token)
            if reply.stopped:
                break
        rest, completion = reply.finish(at_end_token=token == self.end)
        return completion, events + rest

    def say(self, prompt, text, *, ends=True, stop=()):
        """As if the model meant to write `text`. Raises Refused where the grammar does not let it."""
        script = [*self.backend.encode(text, add_special_tokens=False).ids, self.end if ends else None]

        def choose(allowed):
            while script[0] is not None and script[0] not in allowed:
                # The grammar may dictate other tokens for the same text.
                spelling = "".join(map(self.backend.id_to_token, script[:-1]))
                starts = [t for t in allowed if t != self.end and spelling.startswith(self.backend.id_to_token(t))]
                if not starts or script[0] in self.tokenizer.vocabulary.special_ids:
                    raise Refused(f"at {self.backend.decode(script[:-1], skip_special_tokens=False)!r}")
                token = max(starts, key=lambda t: len(self.backend.id_to_token(t)))
                covered = ""
                while len(covered) < len(self.backend.id_to_token(token)):
                    covered += self.backend.id_to_token(script.pop(0))
                script[:0] = [token, *map(self.backend.token_to_id, covered[len(self.backend.id_to_token(token)) :])]
            return script.pop(0)

        return self.generate(prompt, choose, stop)

    def babble(self, prompt, seed):
        """As if the model chose at random, with a liking for whatever closes something."""
        generator = random.Random(seed)
        spellings = [self.backend.id_to_token(token) for token in range(self.backend.get_vocab_size())]
        weights = [40 if spelling[0] in "<[\"'}]),Ċ" else 1 for spelling in spellings]
        closing = []

        def choose(allowed):
            if not closing and generator.random() < 0.2:
                closing.extend(self.backend.encode(generator.choice(["\n</parameter>", '<|"|>', "</think>"])).ids)
            if closing and closing[0] in allowed:
                return closing.pop(0)
            closing.clear()
            return generator.choices(allowed, [weights[token] for token in allowed])[0]

        return self.generate(prompt, choose)[0]


class Refused(Exception):
    """The grammar does not allow a script."""
