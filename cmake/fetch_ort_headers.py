"""Put ONNX Runtime's C and C++ API headers in the folder named on the command line.

The onnxruntime wheel has the library but no headers, so they come from conda-forge's package. They are the same on
every platform. Their version is the oldest ONNX Runtime that the extension can load.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from rattler import Channel
from rattler.networking import Client
from rattler.package_streaming import download_and_extract

PACKAGE = "linux-64/onnxruntime-cpp-1.24.2-hc421db2_0_cpu.conda"
SHA256 = bytes.fromhex("b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c")


def fetch(target: Path) -> None:
    url = Channel("conda-forge").base_url + PACKAGE
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        digest, _ = asyncio.run(download_and_extract(Client(), url, Path(scratch), SHA256))
        if digest != SHA256:
            sys.exit(f"{PACKAGE} has SHA-256 {digest.hex()}, not {SHA256.hex()}")
        Path(scratch, "include/onnxruntime/core/session").rename(target)


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
