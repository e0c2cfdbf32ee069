"""Compile the stand-in library against NVIDIA's own header."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from tests.lab.tools import CACHE, unavailable

HERE = Path(__file__).parent
# The branches at which the driver gained a call that gputop makes.
BRANCHES = (470, 510, 525, 535, 550, 570)
FLAGS = ("-shared", "-fPIC", "-O1", "-pthread", "-Wall", "-Wno-deprecated-declarations", "-Wl,-Bsymbolic")


def library(driver: str) -> Path:
    """The library of a driver version, without the symbols that its branch lacks."""
    major = int(driver.partition(".")[0])
    return _build(max((branch for branch in BRANCHES if branch <= major), default=BRANCHES[0]))


@cache
def _build(branch: int) -> Path:
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if sys.platform != "linux" or not compiler:
        unavailable("the stand-in NVML library needs Linux and a C compiler")
    header = next(file.locate() for file in metadata.files("nvidia-nvml-dev") if file.name == "nvml.h")
    sources = sorted(HERE.glob("*.c"))
    content = b"".join(path.read_bytes() for path in (*sources, HERE / "scenario.h", header))
    digest = hashlib.sha256(content + repr((FLAGS, platform.machine())).encode()).hexdigest()[:16]
    folder = CACHE / "nvml"
    target = folder / f"{digest}-{branch}.so"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # Workers that build at the same time each rename a whole file into place.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch) / target.name
            command = [compiler, *FLAGS, f"-DBRANCH={branch}", f"-I{header.parent}", "-o", built, *sources]
            subprocess.run(command, check=True)
            built.replace(target)
    return target
