"""What one client may ask for. docs/server.md states these."""

MAX_BODY_BYTES = 2 << 20
BODY_BYTES_BY_PATH = dict.fromkeys(("/v1/audio/transcriptions", "/v1/audio/translations"), 25 << 20)  # in place of that
# With a model that takes images, a conversation's body may be this large. All but its images must fit in the first.
MAX_BODY_BYTES_WITH_IMAGES = 48 << 20
CONVERSATION_PATHS = (
    *("/v1/chat/completions", "/v1/messages", "/v1/messages/count_tokens", "/v1/responses"),
    *("/v1/responses/input_tokens", "/tokenize", "/apply-template"),
)
QUICK_BYTES = 64 << 10  # A larger body is read on a thread, so that other requests go on.
DEFAULT_READ_SECONDS = 30  # for a request's headers, and for any pause in its body
LEAST_BYTES_PER_SECOND = 8 << 10  # of a body, on average, after that much grace
MAX_SCHEMA_BYTES = 64 << 10
MAX_CHOICES = 16  # n
MAX_BEAMS = 8
MAX_STOP_STRINGS = 16
MAX_STOP_LENGTH = 256
MAX_TOP_LOGPROBS = 20
MAX_TOOLS = 128
MAX_EMBEDDING_INPUTS = 2048  # or documents to rerank
MAX_PROMPT_LENGTH = 2048  # in characters, of what goes before each of those inputs
ENCODER_REQUESTS_AT_ONCE = 32  # that share passes; the others wait
MAX_AUDIO_SECONDS = 4 * 3600
MAX_FORM_FIELDS = 256  # beside the audio; each keyword is one
SPEECH_REQUESTS_AT_ONCE = 8  # that share passes; the others wait
DEFAULT_MAX_REQUESTS = 256  # generations running or queued; each choice of a request is one
DEFAULT_STORE_MIB = 64  # of responses kept for previous_response_id
MAX_RECALLED_BYTES = 4 << 20  # of what one request takes from them
