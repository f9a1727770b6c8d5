"""Put ONNX Runtime's C and C++ API headers in the folder named on the command line.

The onnxruntime wheel has the library but no headers, so they come from conda-forge's package. They are the same on
every platform. Their version is the oldest ONNX Runtime that the extension can load.
"""

import hashlib
import sys
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen

from rattler import Channel
from rattler.package_streaming import extract

PACKAGE = "linux-64/onnxruntime-cpp-1.24.2-hc421db2_0_cpu.conda"
SHA256 = "b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c"


def fetch(target: Path) -> None:
    request = Request(Channel("conda-forge").base_url + PACKAGE, headers={"User-Agent": "ortgen"})
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        archive = Path(scratch, "package.conda")
        with urlopen(request, timeout=60) as response:
            archive.write_bytes(response.read())
        if (digest := hashlib.sha256(archive.read_bytes()).hexdigest()) != SHA256:
            sys.exit(f"{PACKAGE} has SHA-256 {digest}, not {SHA256}")
        extract(archive, Path(scratch))
        Path(scratch, "include/onnxruntime/core/session").rename(target)


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))
