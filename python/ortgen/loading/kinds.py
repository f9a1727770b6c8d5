"""Telling what a model is for from its small files, to refuse the wrong kind before its weights are touched."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from ortgen._errors import ModelError
from ortgen.config.encoder_decoders import is_whisper
from ortgen.config.settings import Settings
from ortgen.config.text_to_text import reads_text
from ortgen.graph.graph_file import read_graph
from ortgen.sources import layouts
from ortgen.sources.folder import ModelFolder

Kind = Literal["text", "speech", "encoder"]
GENERATIVE: tuple[Kind, ...] = ("text", "speech")
ANY_KIND: tuple[Kind, ...] = (*GENERATIVE, "encoder")

_ADVICE = {
    "text": "a text model, which takes no audio and gives no embeddings: use ortgen.Pipeline, `ortgen run`, "
    "`ortgen chat` or `ortgen serve`",
    "speech": "a speech model, which needs audio: use ortgen.Transcriber, `ortgen transcribe` or "
    "`ortgen serve --speech-model`",
    "encoder": "an encoder, which embeds, classifies or reranks texts: use ortgen.Encoder, `ortgen embed`, "
    "`ortgen rerank` or `ortgen serve --embedding-model`",
}
_GENERATING_HEADS = ("ForCausalLM", "LMHeadModel")
_TEXT_TO_TEXT_HEADS = ("ForConditionalGeneration", "MTModel")
_ENCODER_HEADS = ("ForSequenceClassification", "ForMaskedLM", "ForTokenClassification")
_ENCODER_FAMILIES = ("bert", "mpnet", "electra", "longformer")  # Parts of a model_type: "xlm-roberta" has "bert".
_EMBEDDING_TASKS = ("feature-extraction", "sentence-similarity")
_EMBEDDING_OUTPUTS = {"last_hidden_state", "hidden_states", "token_embeddings", "sentence_embedding"}


@dataclass(frozen=True)
class Evidence:
    """What is known of a model before it loads."""

    folder: ModelFolder
    """Holds at least the file that `config_file` names."""
    files: Collection[str]
    graph: str | None = None
    """Only if it is on this machine."""
    task: str | None = None
    """As the hub has it."""

    def likeliest_kind(self) -> Kind:
        """For a command that takes any kind."""
        kinds = self._possible_kinds()
        if self.graph and "text" in kinds:  # An export keeps its config even when it leaves the head out.
            outputs = read_graph(self.folder, self.graph).facts.outputs
            if "logits" in outputs and any(name.startswith("present") for name in outputs):
                return "text"
            if "logits" not in outputs and _EMBEDDING_OUTPUTS.intersection(outputs):
                return "encoder"
        return kinds[0]

    def require(self, model: str, wanted: Collection[Kind]) -> None:
        """Raise ModelError, with advice, if the model cannot be of a `wanted` kind."""
        if set(wanted).isdisjoint(self._possible_kinds()) and (kind := self.likeliest_kind()) not in wanted:
            raise ModelError(f"{model} is {_ADVICE[kind]}")

    def _possible_kinds(self) -> tuple[Kind, ...]:
        """The likeliest first."""
        name, config = config_file(self.files), {}
        with suppress(ModelError):  # The loader reports a damaged config, unless something else is wrong first.
            config = self.folder.read_json(name) if name else {}
        settings = Settings(config, self.folder.path)
        family, heads = settings.get("model_type"), settings.names("architectures")
        if is_whisper(config) or family == "whisper":
            return ("speech",)
        if config and name == layouts.GENAI_CONFIG:
            return ("text",)
        if reads_text(settings) and any(head.endswith(_TEXT_TO_TEXT_HEADS) for head in heads):
            return ("text",) if layouts.is_checkpoint(self.files, None) else ("text", "encoder")
        if not isinstance(family, str) or config.get("is_encoder_decoder"):
            return ANY_KIND  # The loader has more to say about these.
        generates = any(head.endswith(_GENERATING_HEADS) for head in heads)
        encodes = any(head.endswith(_ENCODER_HEADS) for head in heads) or any(p in family for p in _ENCODER_FAMILIES)
        if encodes and not generates and not config.get("is_decoder"):
            return ("encoder",)
        if "modules.json" in self.files or self.task in _EMBEDDING_TASKS:  # Some embedding models are decoders.
            is_text = (generates or not heads) and self._is_meant_to_generate()
            return ("text", "encoder") if is_text else ("encoder", "text")
        has_its_head = "generation_config.json" in self.files or layouts.is_checkpoint(self.files, None)
        return ("text",) if (generates or not heads) and has_its_head else ("text", "encoder")

    def _is_meant_to_generate(self) -> bool:
        from ortgen.convert.saved_head import is_saved_with_head  # Slow to import.

        return self.task == "text-generation" if self.task else bool(is_saved_with_head(self.folder))


def require_text(model: str, wanted: Collection[Kind]) -> None:
    """`Evidence.require` for a GGUF file, of which only text models convert."""
    if "text" not in wanted:
        raise ModelError(f"{model} is in GGUF, which ortgen reads only as {_ADVICE['text']}")


def config_file(files: Collection[str]) -> str | None:
    """The one that tells a model's kind."""
    return next((name for name in (layouts.GENAI_CONFIG, "config.json") if name in files), None)


def local_evidence(folder: ModelFolder, graph: str | None) -> Evidence:
    """For a model that is on this machine."""
    return Evidence(folder, layouts.list_files(folder.path), graph)
