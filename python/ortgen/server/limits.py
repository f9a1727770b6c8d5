"""What one client may ask for. docs/server.md states these."""

MAX_BODY_BYTES = 2 << 20
BODY_BYTES_BY_PATH = {"/v1/audio/transcriptions": 25 << 20}  # in place of that
MAX_SCHEMA_BYTES = 64 << 10
MAX_CHOICES = 16  # n
MAX_STOP_STRINGS = 16
MAX_STOP_LENGTH = 256
MAX_TOP_LOGPROBS = 20
MAX_TOOLS = 128
MAX_EMBEDDING_INPUTS = 2048
MAX_AUDIO_SECONDS = 4 * 3600
DEFAULT_MAX_REQUESTS = 256  # generations running or queued; each choice of a request is one
