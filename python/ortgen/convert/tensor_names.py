"""The names under which a checkpoint may hold a family's tensors."""

from ortgen.convert.checkpoint import Checkpoint
from ortgen.convert.families.family import Family

# What may stand before a module's name: a bare model has nothing, a model with a head or a vision tower has more.
PREFIXES = (
    "model.",
    "",
    "transformer.",
    "language_model.model.",
    "language_model.",
    "model.language_model.",
    "model.text_model.",
    "text_model.",
)


def stored_name(name: str, family: Family, checkpoint: Checkpoint) -> str:
    """`name`, as transformers' classes have it, or else as the family's published checkpoints do."""
    if name not in checkpoint:
        for current, published in family.published.items():
            name = name.replace(current, published)
    return name
