"""What config.json says of a BERT-class model."""

from collections.abc import Mapping
from dataclasses import dataclass

from ortgen.config.encoder_files import POOLING_FILE
from ortgen.config.encoder_modules import check_modules
from ortgen.config.settings import Settings
from ortgen.convert.architecture import MOST_LAYERS
from ortgen.convert.operators import read_activation
from ortgen.convert.quantization_config import require_unquantized
from ortgen.sources.folder import ModelFolder

_OTHER_HEADS = ("ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice")
# Past any published model. Nothing in the weights bounds it before time and memory are spent on it.
_MOST_POSITIONS = 1 << 20


@dataclass(frozen=True)
class EncoderShape:
    """The sizes that every family has."""

    config: Settings
    vocab_size: int
    positions: int
    width: int
    layers: int
    heads: int
    mlp_size: int
    epsilon: float
    activation: str
    classifies: bool
    """Whether it ends in a head for whole texts. If not, it gives a vector for each token."""


def read_shape(folder: ModelFolder, keys: Mapping[str, str], epsilon: float) -> EncoderShape:
    """`keys` has the family's names for BERT's, where they differ. Raises ModelError for what cannot convert."""
    config = Settings.read(folder, "config.json")

    def key(name: str) -> str:
        return keys.get(name, name)

    require_unquantized(config)
    for feature in filter(config.get, ("is_decoder", "add_cross_attention", "pruned_heads")):
        config.refuse(f"{feature} is not supported in an encoder")
    width, heads = config.count(key("hidden_size")), config.count(key("num_attention_heads"))
    if width % heads:
        config.refuse(f"{key('hidden_size')} ({width}) must be a multiple of {key('num_attention_heads')} ({heads})")
    if not (classifies := _classifies(folder, config)):  # A classifier ends in its own head, whatever it lists.
        check_modules(folder)
    return EncoderShape(
        config=config,
        vocab_size=config.count("vocab_size"),
        positions=config.count("max_position_embeddings", most=_MOST_POSITIONS),
        width=width,
        layers=config.count(key("num_hidden_layers"), most=MOST_LAYERS),
        heads=heads,
        mlp_size=config.count(key("intermediate_size")),
        epsilon=config.number(key("layer_norm_eps"), epsilon),
        activation=read_activation(config, key("hidden_act"), "gelu"),
        classifies=classifies,
    )


def _classifies(folder: ModelFolder, config: Settings) -> bool:
    if folder.has(POOLING_FILE):  # An embedding model may keep the config of the classifier that it was trained from.
        return False
    classes = config.names("architectures")
    for name in (name for name in classes if name.endswith(_OTHER_HEADS)):
        config.refuse(f"{name} is not supported: an encoder must embed or classify whole texts")
    return any(name.endswith("ForSequenceClassification") for name in classes)
