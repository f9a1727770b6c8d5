"""The installed package's version."""

import importlib.metadata

try:
    __version__ = importlib.metadata.version("ortgen")
except importlib.metadata.PackageNotFoundError:
    __version__ = "(not installed)"
