"""Generating a token at a time."""

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.api.arguments import instance
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.model import Model


class Generator(_core.Generator):
    """Generates from one prompt or one batch. Threads that share one take turns.

    The prompt comes from `append_tokens`, or from `params.input_ids`, in which case a final EOS stays in the sequence.
    """

    def __init__(self, model: Model, params: GeneratorParams) -> None:
        super().__init__(instance("model", model, Model), instance("params", params, GeneratorParams))


def generate(model: Model, params: GeneratorParams) -> list[list[int]]:
    """`Model.generate`. The loop is in Python, which sees Ctrl-C between any two tokens."""
    generator = Generator(model, params)
    if generator.token_count() == 0:
        raise ArgumentError("generate needs a prompt: set params.input_ids")
    while not generator.is_done():
        generator.generate_next_token()
    return [generator.get_sequence(index).tolist() for index in range(generator._sequence_count())]
