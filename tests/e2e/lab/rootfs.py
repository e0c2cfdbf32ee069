"""Build contexts for the images that no registry supplies here: busybox, and a stand-in for python:slim."""

import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.lab.tools import tool

_PYTHON = f"python{sysconfig.get_python_version()}"
_SYSTEM_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1")
"""What manylinux wheels expect of a system, besides what Python itself links to."""
_FROM_ROOTFS = "FROM scratch\nCOPY rootfs/ /\n"


def write_busybox_context(folder):
    """Its default command waits for SIGTERM, so it serves as the pause container too."""
    _add_busybox(folder / "rootfs")
    command = 'CMD ["sh", "-c", "trap exit TERM; sleep inf & wait"]\n'
    (folder / "Dockerfile").write_text(f"{_FROM_ROOTFS}ENV PATH=/usr/bin\n{command}")


def write_python_context(folder):
    """This machine's Python under /usr/local, with pip, and busybox for the shell and its commands."""
    root = folder / "rootfs"
    _add_busybox(root)
    _add_python(root / "usr/local")
    _add_libraries(root)
    env = "ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8\n"
    (folder / "Dockerfile").write_text(f'{_FROM_ROOTFS}{env}CMD ["python3"]\n')


def _add_busybox(root):
    for name in ("usr/bin", "usr/lib", "usr/lib64", "etc", "root", "tmp"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
    shutil.copy(tool("busybox"), root / "usr/bin")
    for applet in set(_output(tool("busybox"), "--list").split()) - {"busybox"}:
        (root / "usr/bin" / applet).symlink_to("busybox")


def _add_python(prefix):
    stdlib, programs = prefix / "lib" / _PYTHON, prefix / "bin"
    unneeded = shutil.ignore_patterns("site-packages", "test", "__pycache__", "*.a", "EXTERNALLY-MANAGED")
    shutil.copytree(sysconfig.get_path("stdlib"), stdlib, ignore=unneeded)
    programs.mkdir()
    shutil.copy(sys.executable, programs / _PYTHON)
    for name in ("python", "python3"):
        (programs / name).symlink_to(_PYTHON)
    for wheel in stdlib.glob("ensurepip/_bundled/pip-*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(stdlib / "site-packages")
    (programs / "pip").write_text('#!/bin/sh\nexec /usr/local/bin/python -m pip "$@"\n')
    (programs / "pip").chmod(0o755)


def _add_libraries(root):
    """The loader goes where the programs name it, and the libraries go where it looks by default."""
    extensions = Path(sysconfig.get_path("stdlib"), "lib-dynload").glob("*.so")
    linked = _output("ldd", sys.executable, *extensions)
    libraries = {Path(path) for path in re.findall(r"=> (/\S+)", linked)}
    libc = next(path for path in libraries if path.name == "libc.so.6")
    for library in libraries | {libc.with_name(name) for name in _SYSTEM_LIBRARIES}:
        shutil.copy(library, root / "usr/lib")
    shutil.copy(loader := re.search(r"^\t(/\S+)", linked, re.MULTILINE)[1], root / loader.lstrip("/"))


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
