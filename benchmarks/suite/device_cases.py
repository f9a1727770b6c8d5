"""What is timed on a GPU, and what each figure should reach on an H100."""

from dataclasses import dataclass, replace

from suite.cases import Case

# Llama 3.2 1B, with fewer positions.
SHAPE_1B = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
SHAPE_TINY = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
}


@dataclass(frozen=True)
class Row:
    """A line of the table. Its bar is either a ratio to onnxruntime-genai's best rate, or a rate."""

    precision: str
    case: Case
    ratio: float | None = None
    rate: int | None = None
    engine: bool = False
    """If so, `case.batch` requests are in flight, and its prompt and steps are the longest."""

    def shrunk(self) -> "Row":
        """The same calls on few tokens."""
        return replace(self, case=replace(self.case, prompt=self.case.prompt // 64 + 2, steps=min(self.case.steps, 3)))


ROWS = {
    "decode": Row("fp16", Case("decode, fp16", 1, 16, 128), ratio=0.9),
    "decode_int4": Row("int4", Case("decode, int4", 1, 16, 128), ratio=0.9),
    "top_p": Row("fp16", Case("top-p decode", 1, 16, 128, sampled=True), ratio=1.35),
    "prefill_512": Row("fp16", Case("prefill 512", 1, 512, 0), ratio=0.95),
    "prefill_4096": Row("fp16", Case("prefill 4,096", 1, 4096, 0), ratio=0.95),
    "batch_8": Row("fp16", Case("batch of 8", 8, 64, 64), ratio=1.3),
    "batch_64": Row("fp16", Case("batch of 64", 64, 64, 48), rate=25_000),
    "engine": Row("fp16", Case("Engine, 32 mixed requests", 32, 256, 128), rate=8_000, engine=True),
}
