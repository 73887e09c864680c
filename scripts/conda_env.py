"""Installs conda-forge packages into a folder: `conda_env.py FOLDER SPEC...`.

Uses a conda client if there is one, and py-rattler otherwise.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import rattler


async def install_with_rattler(prefix: Path, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


def install(prefix: Path, specs: list[str]) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    client = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if client is None:
        asyncio.run(install_with_rattler(prefix, specs))
        # Its threads crash the interpreter's ordinary shutdown.
        os._exit(0)
    options = ["--quiet", "--yes", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
    subprocess.run([client, "create", *options, *specs], check=True)


if __name__ == "__main__":
    install(Path(sys.argv[1]).absolute(), sys.argv[2:])
