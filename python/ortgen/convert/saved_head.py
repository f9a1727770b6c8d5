"""Whether a decoder was saved to generate, or bare, as sentence-transformers saves one."""

from ortgen._errors import ModelError
from ortgen.convert.safetensors_files import SafetensorsFiles
from ortgen.convert.tensor_names import PREFIXES
from ortgen.sources.folder import ModelFolder


def is_saved_with_head(folder: ModelFolder) -> bool | None:
    """By its tensors' names, since Qwen3's embedding models have the config of a model that generates.

    None if the weights are yet to download, or damaged, which a conversion will report.
    """
    try:
        names = SafetensorsFiles(folder).entries
    except ModelError:
        return None
    return any(name.startswith(("lm_head.", *filter(None, PREFIXES))) for name in names)
