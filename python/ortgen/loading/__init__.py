"""From a model's name, folder or URL to the files that the core loads."""

from ortgen.loading.model_files import ModelFiles
from ortgen.loading.sources import Spec, is_present, resolve

__all__ = ["ModelFiles", "Spec", "is_present", "resolve"]
