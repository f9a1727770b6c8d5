"""The conversion of a Whisper checkpoint, into the folder that onnxruntime-genai's builder would write."""

from typing import Any

from ortgen._errors import ArgumentError
from ortgen.config.generation_extras import GENERATION_CONFIG
from ortgen.config.text_to_text import Stack
from ortgen.convert.caches import cache_names, decoder_names
from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.companions import write_json
from ortgen.convert.format import Format
from ortgen.convert.graph import GraphWriter
from ortgen.convert.job import Job, Record
from ortgen.convert.whisper.builder import FEATURES, HIDDEN_STATES, WhisperBuilder
from ortgen.convert.whisper.shape import WhisperShape
from ortgen.sources.layouts import GENAI_CONFIG

_PRECISIONS = ("fp32", "fp16", "int8")


def write_whisper(job: Job, shape: WhisperShape) -> Record:
    """Write both graphs and their configs."""
    source, folder, form, progress = job.source, job.folder, job.form, job.progress
    if form.precision not in _PRECISIONS:
        raise ArgumentError(f"Whisper converts to {', '.join(_PRECISIONS)}, not {form.precision}")
    checkpoint = Checkpoint(source, ("model.", ""))
    for stack in (shape.encoder, shape.decoder):
        checkpoint.check_last_layer(stack.layers, stack.name + ".layers.{}.fc1.weight")
    if source.has(GENERATION_CONFIG):  # It lists the tokens to suppress.
        write_json(folder / GENERATION_CONFIG, source.read_json(GENERATION_CONFIG))
    write_json(folder / GENAI_CONFIG, _genai_config(shape, form))
    write_json(folder / "audio_processor_config.json", _processor_config(shape))
    task = progress.add_task(f"Converting to {form.precision}", total=shape.encoder.layers + shape.decoder.layers)
    for name, write in (("encoder", WhisperBuilder.encoder), ("decoder", WhisperBuilder.decoder)):
        with GraphWriter(folder / f"{name}.onnx") as graph:
            write(WhisperBuilder(graph, shape, checkpoint, form, lambda: progress.advance(task)))
    return {}


def _genai_config(shape: WhisperShape, form: Format) -> dict[str, Any]:

    end = shape.config.count("eos_token_id", least=0)
    encoder = {
        **_graph_section(shape, shape.encoder, form),
        "inputs": {FEATURES: FEATURES},
        "outputs": {"encoder_hidden_states": HIDDEN_STATES, **cache_names("present", "cross")},
    }
    decoder = _graph_section(shape, shape.decoder, form) | decoder_names()
    model = {"type": "whisper", "context_length": shape.context_length, "vocab_size": shape.vocab_size}
    model |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end)
    return {
        "model": model | {"encoder": encoder, "decoder": decoder},
        "search": {"do_sample": False, "max_length": shape.context_length, "past_present_share_buffer": False},
    }


def _graph_section(shape: WhisperShape, stack: Stack, form: Format) -> dict[str, Any]:
    return {
        "filename": f"{stack.name}.onnx",
        "head_size": stack.head_size,
        "hidden_size": shape.width,
        "num_attention_heads": stack.heads,
        "num_hidden_layers": stack.layers,
        "num_key_value_heads": stack.heads,
        "session_options": {"provider_options": form.providers},
    }


def _processor_config(shape: WhisperShape) -> dict[str, Any]:
    """Only onnxruntime-genai reads this."""
    frames = {"n_fft": 400, "hop_length": 160}
    steps = [
        {"name": "audio_decoder", "type": "AudioDecoder"},
        {"name": "STFT", "type": "STFTNorm", "attrs": frames | {"frame_length": 400}},
        {"name": "log_mel", "type": "LogMelSpectrum", "attrs": frames | {"chunk_size": 30, "n_mel": shape.mels}},
    ]
    return {"feature_extraction": {"sequence": [{"operation": step} for step in steps]}}
