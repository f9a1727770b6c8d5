"""From a model's name, folder or URL to the files that the core loads."""

from ortgen.config.model_files import ModelFiles
from ortgen.loading.kinds import GENERATIVE, Kind
from ortgen.loading.locate import ModelSource, is_present, resolve

__all__ = ["GENERATIVE", "Kind", "ModelFiles", "ModelSource", "is_present", "resolve"]
