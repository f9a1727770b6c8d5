"""An ONNX file at an http(s) URL, downloaded once into the cache."""

import http.client
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.graph.graph_file import read_graph
from ortgen.sources import cache
from ortgen.sources.folder import ModelFolder

_FILE_NAME = "model.onnx"
_TIMEOUT_S = 60


def is_url(spec: str) -> bool:
    """Whether a spec is an http or https URL."""
    return spec.lower().startswith(("http://", "https://"))


def find_download(url: str) -> Path | None:
    """The downloaded file, if it is in the cache."""
    folder = cache.find(cache.Key(url))
    return folder / _FILE_NAME if folder else None


def download(url: str) -> Path:
    """The file at `url`, from the cache if it is there."""
    return cache.obtain(cache.Key(url), lambda folder: _fetch(url, folder / _FILE_NAME)) / _FILE_NAME


def _fetch(url: str, target: Path) -> None:
    import rich.console
    import rich.progress

    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, target.open("wb") as file:
            expected = int(response.headers.get("Content-Length", 0))
            hidden = not expected or sys.stderr is None or not sys.stderr.isatty()
            console = rich.console.Console(stderr=True)
            with rich.progress.wrap_file(
                response, expected, description="Downloading", console=console, disable=hidden
            ) as source:
                shutil.copyfileobj(source, file)
    except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ValueError) as error:
        raise ModelError(f"cannot download {url}: {error}") from None
    if target.stat().st_size < expected:
        raise ModelError(f"cannot download {url}: it ended after {target.stat().st_size} of {expected} bytes")
    # Checked now, or an error page would be cached for good.
    try:
        facts = read_graph(ModelFolder(target.parent), target.name).facts
    except ModelError as error:
        raise ModelError(str(error).replace(str(target), url)) from None
    if facts.external_sizes:
        raise ModelError(f"{url} keeps its weights in {', '.join(facts.external_sizes)}: download them all to a folder")
