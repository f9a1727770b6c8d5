"""`Pipeline`: a prompt in, text out."""

import dataclasses
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.chat.request import ChatRequest, Messages
from ortgen.loading import ModelSource, is_present
from ortgen.loading.locate import find_adapter
from ortgen.model.engine import choose_limits, create_engine, default_limits
from ortgen.model.loaded import LoadedModel
from ortgen.runtime.library import load_runtime
from ortgen.tasks.text.batcher import Batcher
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.job import Job, chat_job, pop_guidance
from ortgen.tasks.text.prompts import CHAT_OPTIONS, Prompt, Tokens, as_messages, make_prompt
from ortgen.tasks.text.stream import CompletionStream, follow
from ortgen.text.chat_template import check_template


class _DefaultLimit(int):
    """A limit that the caller did not choose. A text-to-text model has its own."""


DEFAULT_MAX_NEW_TOKENS: int = _DefaultLimit(512)
_SAMPLING_OPTIONS = {"temperature", "top_k", "top_p", "min_p"}
_IDLE_CACHE_BYTES = 256 << 20
_LOOKUP_NGRAM_SIZE = 2


class Pipeline:
    """Generates and scores text with one model, which it loads on first use.

    It is safe to share between threads, whose requests are then batched together. An empty `spec` means
    `$ORTGEN_MODEL`. The arguments from `precision` to `kv_precision` are as for `Model`. `lookup` guesses
    tokens from earlier text and `draft` names a smaller model to guess them. On a graph that is tuned whole, neither
    changes the result, and `lookup` is on by default; on others it can cost time, and rounding can tip a close choice.
    `kv_cache_bytes` bounds the memory for running requests and remembered prompts. `max_batch_size` and `pass_budget`
    are as for `Engine`. `adapters` gives names to PEFT adapters, by folder or hub name, for calls to choose from.

    `chat_template` is Jinja text to use in place of the model's. With `parse_special`, a special token that a message
    spells, such as `<|im_end|>`, is read as that token; by default it is plain text.
    """

    def __init__(
        self,
        spec: ModelSource | None = None,
        *,
        precision: str | None = None,
        threads: int | None = None,
        tuned: bool | None = None,
        device: str | None = None,
        tokenizer: ModelSource | None = None,
        kv_precision: str | None = None,
        lookup: bool | None = None,
        draft: ModelSource | None = None,
        kv_cache_bytes: int | None = None,
        max_batch_size: int | None = None,
        pass_budget: int | None = None,
        adapters: Mapping[str, ModelSource] | None = None,
        chat_template: str | None = None,
        parse_special: bool = False,
    ) -> None:
        if not isinstance(spec, str | os.PathLike | None):
            raise ArgumentError(f"a Pipeline needs a path or a hub name, not {type(spec).__name__}")
        if not isinstance(adapters, Mapping | None) or not all(name and type(name) is str for name in adapters or ()):
            raise ArgumentError(f"adapters must be a dict from names to folders, not {adapters!r:.200}")
        self._adapters = dict(adapters or {})
        self._spec = os.fspath(spec or os.environ.get("ORTGEN_MODEL", ""))
        self._model_options: dict[str, Any] = {
            "precision": precision,
            "threads": threads,
            "tuned": tuned,
            "device": device,
            "kinds": ["text"],
        }
        self._own_options: dict[str, Any] = {"tokenizer": tokenizer, "kv_precision": kv_precision}  # Not the draft's.
        self._lookup = lookup
        self._draft = draft
        self._limits = {"kv_cache_bytes": kv_cache_bytes, "max_batch_size": max_batch_size, "pass_budget": pass_budget}
        template = None if chat_template is None else check_template(chat_template)
        self._chat_options: dict[str, Any] = {"chat_template": template, "parse_special": parse_special}
        self._fork_guard, self._loading = _core.ForkGuard(), threading.RLock()
        self._batcher: Batcher | None = None

    def __repr__(self) -> str:
        return f"Pipeline({self._spec!r})"

    @property
    def id(self) -> str:
        """The model's name: the path or hub name that was given."""
        return self._spec

    def available(self) -> bool:
        """Whether ONNX Runtime loads and the model's files are on this machine. Reads no weights and no network."""
        try:
            load_runtime()
            precision, device = self._model_options["precision"], self._model_options["device"]
            return bool(self._spec) and is_present(self._spec, precision=precision, device=device)
        except (RuntimeError, OSError, ImportError):
            return False

    def complete(
        self,
        prompt: str | Messages | Tokens,
        *,
        system: str | None = None,
        max_new_tokens: int | None = DEFAULT_MAX_NEW_TOKENS,
        stop: str | Sequence[str] | None = None,
        return_logits: bool = False,
        adapter: str | None = None,
        **options: Any,
    ) -> Completion:
        """Generate a reply.

        A string or a list of token ids is continued as it is; a list of messages, or a string with `system`, goes
        through the chat template. `options` are search options, and at most one of `json_schema`, `regex` and
        `lark_grammar`. `temperature`, `top_k`, `top_p` and `min_p` turn sampling on, unless `do_sample` is given.
        `adapter` is the name of one of the pipeline's `adapters`. For a text-to-text model, such as T5, the prompt is
        the source, and the model's own length limit stands in for the default of `max_new_tokens`.

        For a vision-language model, a message's content may be a list of parts, among them
        `{"type": "image", "image": ...}` with a path, a file's bytes or a PIL image.

        A conversation also takes `tools`, `tool_choice`, `parallel_tool_calls`, `reasoning_effort`, `reasoning_budget`,
        `template_arguments`, `continue_final_message` and `truncate`. With any of these, a string is a user's message.
        """
        batcher = self._load()
        options |= {"system": system, "max_new_tokens": max_new_tokens, "stop": stop, "adapter": adapter}
        prepared = batcher.prepare(make_job(batcher, prompt, **options))
        with CompletionStream(follow(batcher, prepared)) as stream:
            for _ in stream:
                pass
        if not return_logits:
            return stream.completion
        model, tokens, conditioning = batcher.model, stream.completion.tokens, prepared.conditioning
        if source := model.spec.source:
            (conditioning,) = model.new_params().read_sources([tokens[: stream.completion.tokens_in]])
            tokens = (source.start_token, *tokens[stream.completion.tokens_in :])
        logits = _core.position_logits(model.core, tokens, conditioning)
        return dataclasses.replace(stream.completion, logits=logits)

    def stream(
        self,
        prompt: str | Messages | Tokens,
        *,
        system: str | None = None,
        max_new_tokens: int | None = DEFAULT_MAX_NEW_TOKENS,
        stop: str | Sequence[str] | None = None,
        adapter: str | None = None,
        **options: Any,
    ) -> CompletionStream:
        """Like `complete`, but yields the text in pieces. Beam search has only one piece, at the end."""
        batcher = self._load()
        options |= {"system": system, "max_new_tokens": max_new_tokens, "stop": stop, "adapter": adapter}
        return CompletionStream(follow(batcher, batcher.prepare(make_job(batcher, prompt, **options))))

    def score(
        self, texts: Iterable[str | Tokens], *, batch_size: int = 8, adapter: str | None = None
    ) -> list[npt.NDArray[np.float32]]:
        """For each text or list of token ids, the log-probability of every token after the first."""
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            raise ArgumentError(f"score takes a list of texts or of token lists, not a {type(texts).__name__}")
        batcher = self._load()
        prompts, model, chosen = [_prompt_of(batcher, text) for text in texts], batcher.model, batcher.adapter(adapter)
        plain = [prompt.tokens for prompt in prompts if len(prompt.tokens) > 1 and not prompt.images]
        scores = iter(model.score(plain, batch_size, chosen))

        def score_of(prompt: Prompt) -> npt.NDArray[np.float32]:
            if prompt.images:
                return model.score([prompt.tokens], 1, model.conditioning(prompt.images, chosen))[0]
            return next(scores) if len(prompt.tokens) > 1 else np.empty(0, np.float32)

        return [score_of(prompt) for prompt in prompts]

    def _load(self) -> Batcher:
        with self._fork_guard, self._loading:
            if self._batcher is None:
                folders = {name: find_adapter(spec) for name, spec in self._adapters.items()}  # These fail sooner.
                model = LoadedModel(named_model(self._spec), **self._own_options, **self._model_options)
                adapters = {name: model.load_adapter(folder) for name, folder in folders.items()}
                self._batcher = Batcher(model, self._create_engine(model), adapters, **self._chat_options)
                if self._limits["kv_cache_bytes"] is None:
                    self._batcher.idle_cache_bytes = _IDLE_CACHE_BYTES
            return self._batcher

    def _create_engine(self, model: LoadedModel) -> _core.Engine:
        limits = choose_limits(default_limits(model), **self._limits)
        # A pass must have room for a token of each row, and for the budget beside them.
        tokens = max(limits.max_scheduled_tokens, 2 * limits.max_batch_size, limits.pass_budget)
        engine = create_engine(model, limits._replace(max_scheduled_tokens=tokens), prefix_cache=True)
        draft = LoadedModel(self._draft, **self._model_options).core if self._draft else None
        lookup = model.is_exact if self._lookup is None else self._lookup
        speculation = model.new_params()
        speculation.set_speculative([("ngram_size", _LOOKUP_NGRAM_SIZE if lookup else 0)], draft)
        engine.set_speculation(speculation)
        return engine


def batcher_of(pipeline: Pipeline) -> Batcher:
    """What runs a pipeline's jobs, with its model and tokenizer. This loads them."""
    return pipeline._load()


def make_job(
    batcher: Batcher,
    prompt: str | Messages | Tokens,
    /,
    *,
    system: str | None = None,
    stop: str | Sequence[str] | None = None,
    adapter: str | None = None,
    **options: Any,
) -> Job:
    """The job for the arguments of `Pipeline.stream`."""
    guidance, configured = pop_guidance(options), batcher.model.spec.search
    chat = {name: value for name in CHAT_OPTIONS if (value := options.pop(name, None)) is not None}
    search = {"max_new_tokens": DEFAULT_MAX_NEW_TOKENS} | options
    search = {name: value for name, value in search.items() if value is not None}
    if batcher.model.spec.source and isinstance(search.get("max_new_tokens"), _DefaultLimit):
        del search["max_new_tokens"]
    if search.keys() & _SAMPLING_OPTIONS:
        search.setdefault("do_sample", True)
    if search.get("do_sample") and configured.get("top_k") == 1:
        # Early builders wrote top_k: 1, which would undo the request to sample.
        search = {"top_k": 0, "top_p": 1.0} | search
    if search.get("do_sample") and not configured.get("top_p"):
        search.setdefault("top_p", 1.0)  # Left at 0, it would make top_k=0 greedy.
    stop = () if stop is None else stop
    if (messages := as_messages(prompt, system, chat)) is None:
        return Job(make_prompt(batcher.tokenizer, prompt), search, stop, guidance, adapter=adapter)
    request = ChatRequest(messages, guidance=guidance, max_new_tokens=search.get("max_new_tokens"), **chat)
    return dataclasses.replace(chat_job(batcher.chat.prepare(request), search, stop), adapter=adapter)


def _prompt_of(batcher: Batcher, text: str | Messages | Tokens) -> Prompt:
    if not (messages := as_messages(text)):
        return make_prompt(batcher.tokenizer, text)
    tokens, images = batcher.chat.encode_with_images(ChatRequest(messages))
    return Prompt(tokens, images=images)


def named_model(spec: str | None) -> str:
    """`spec`, or `$ORTGEN_MODEL` if it is empty."""
    if spec := spec or os.environ.get("ORTGEN_MODEL"):
        return spec
    raise ArgumentError("no model was named: give a path or a hub name, or set ORTGEN_MODEL")
