"""Generative models on ONNX Runtime. `import ortgen as og` runs programs written for onnxruntime-genai."""

from ortgen import _startup  # noqa: F401 (first, for Ctrl-C during the imports below)
from ortgen._core import DeviceArray_float, DeviceArray_int32
from ortgen._errors import ArgumentError, ModelError, OrtException
from ortgen._exported_tasks import Pipeline, Transcriber
from ortgen._version import __version__
from ortgen.api.adapters import Adapters
from ortgen.api.config import Config
from ortgen.api.devices import (
    get_current_gpu_device_id,
    is_cuda_available,
    is_dml_available,
    is_openvino_available,
    is_qnn_available,
    is_rocm_available,
    is_webgpu_available,
    register_execution_provider_library,
    set_current_gpu_device_id,
    unregister_execution_provider_library,
)
from ortgen.api.engine import Engine, EngineCapabilities
from ortgen.api.events import (
    EngineErrorCode,
    EngineEvent,
    EngineEventBuffer,
    EngineEventFlags,
    TurnUsage,
)
from ortgen.api.generator import Generator
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.images import Images
from ortgen.api.log import set_log_callback, set_log_options
from ortgen.api.model import Model, ModelInfo
from ortgen.api.named_tensors import NamedTensors
from ortgen.api.processor import Audios, MultiModalProcessor
from ortgen.api.request import Request
from ortgen.api.scoring import position_logits, score
from ortgen.api.telemetry import disable_telemetry_events, enable_telemetry_events
from ortgen.api.tensor import Tensor
from ortgen.api.tokenizer import Tokenizer, TokenizerStream
from ortgen.api.turn_options import RequestOptions, TurnOptions
from ortgen.api.unsupported import MtpGenerator, StreamingProcessor
from ortgen.chat.events import ToolCall
from ortgen.model.engine import EngineStats, FinishReason, TokenLogprobs
from ortgen.tasks.encoding.encoder import Classification, Encoder
from ortgen.tasks.encoding.router import Decision, Router
from ortgen.tasks.speech.transcript import Segment, Transcript, Word
from ortgen.tasks.speech.voices import VadOptions
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.stream import CompletionStream

# onnxruntime-genai's benchmarks print these. A build of ortgen does not record its commit.
__id__, __commit__ = "ortgen", ""

__all__ = [
    "Adapters",
    "ArgumentError",
    "Audios",
    "Classification",
    "Completion",
    "CompletionStream",
    "Config",
    "Decision",
    "DeviceArray_float",
    "DeviceArray_int32",
    "Encoder",
    "Engine",
    "EngineCapabilities",
    "EngineErrorCode",
    "EngineEvent",
    "EngineEventBuffer",
    "EngineEventFlags",
    "EngineStats",
    "FinishReason",
    "Generator",
    "GeneratorParams",
    "Images",
    "Model",
    "ModelError",
    "ModelInfo",
    "MtpGenerator",
    "MultiModalProcessor",
    "NamedTensors",
    "OrtException",
    "Pipeline",
    "Request",
    "RequestOptions",
    "Router",
    "Segment",
    "StreamingProcessor",
    "Tensor",
    "TokenLogprobs",
    "Tokenizer",
    "TokenizerStream",
    "ToolCall",
    "Transcriber",
    "Transcript",
    "TurnOptions",
    "TurnUsage",
    "VadOptions",
    "Word",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_current_gpu_device_id",
    "is_cuda_available",
    "is_dml_available",
    "is_openvino_available",
    "is_qnn_available",
    "is_rocm_available",
    "is_webgpu_available",
    "position_logits",
    "register_execution_provider_library",
    "score",
    "set_current_gpu_device_id",
    "set_log_callback",
    "set_log_options",
    "unregister_execution_provider_library",
]
