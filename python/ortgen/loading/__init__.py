"""From a model's name, folder or URL to the files that the core loads."""

from ortgen.config.model_files import ModelFiles
from ortgen.loading.kinds import GENERATIVE, Kind
from ortgen.loading.locate import resolve
from ortgen.loading.names import ModelSource
from ortgen.loading.presence import is_present

__all__ = ["GENERATIVE", "Kind", "ModelFiles", "ModelSource", "is_present", "resolve"]
