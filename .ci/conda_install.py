"""Install conda-forge packages into a folder, for this platform or for another."""

import argparse
import asyncio
import os
from pathlib import Path

import rattler


async def install(folder: Path, packages: list[str], platform: str | None) -> None:
    if platform:
        target = rattler.Platform(platform)
        glibc = rattler.PackageName("__glibc"), rattler.Version("2.28"), rattler.BuildString("0")
        system = [rattler.GenericVirtualPackage(*glibc)] if target.is_linux else []
    else:
        target, system = rattler.Platform.current(), [item.into_generic() for item in rattler.VirtualPackage.detect()]
    found = await rattler.solve(["conda-forge"], packages, platforms=[target, "noarch"], virtual_packages=system)
    await rattler.install(found, folder, platform=target, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="+")
    parser.add_argument("--platform", help="as conda names it: win-64, linux-aarch64")
    args = parser.parse_args()
    asyncio.run(install(args.folder.absolute(), args.packages, args.platform))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
