"""The real programs that tests run.

`tool("kubectl")` is the path of a program, fetched on first use into `~/.cache/gputop-tests`.
`unavailable(reason)` skips a test that this machine cannot run; with `CI=true` it fails instead.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NoReturn, TypeVar

import pytest

from tests.lab import netns

T = TypeVar("T")

CACHE = Path.home() / ".cache" / "gputop-tests"

quick = False
"""Set by `pytest --quick`."""
sweep = False
"""Set by `pytest --sweep`."""

_SERVER = ("kubernetes-server", "1.34.*")
_CONDA = {
    "etcd": ("etcd", "<3.7"),
    "kube-apiserver": _SERVER,
    "kube-scheduler": _SERVER,
    "kube-controller-manager": _SERVER,
    "kubelet": _SERVER,
    "kubectl": ("kubernetes-client", "1.34.*"),
    "helm": ("kubernetes-helm", ">=3"),
    "k9s": ("k9s", "0.50.*"),
    "actionlint": ("actionlint-with-shellcheck", "1.7.*"),
    # Debian builds Prometheus without Kubernetes service discovery.
    "prometheus:kubernetes": ("prometheus", "2.34.*"),
}
"""Each program's package and version. What follows a colon tells one build of a program from another."""
_DEBIAN = {
    "prometheus": ("prometheus", "prometheus"),
    "promtool": ("promtool prometheus", "promtool"),
    "alertmanager": ("prometheus-alertmanager", "prometheus-alertmanager"),
    "amtool": ("prometheus-alertmanager", "amtool"),
    "victoria-metrics": ("victoria-metrics", "victoria-metrics"),
}
"""The packages that may hold each program, which differ between releases, and its name there."""
_RUNTIME = "containerd runc containernetworking-plugins"
_DEBIAN_SETS = {
    "containerd": (_RUNTIME, "usr/bin/containerd"),
    "ctr": (_RUNTIME, "usr/bin/ctr"),
    "runc": (_RUNTIME, "usr/sbin/runc"),
    "cni-bridge": (_RUNTIME, "usr/lib/cni/bridge"),
    "ansible-inventory": (
        "ansible-core python3-jinja2 python3-markupsafe python3-resolvelib",
        "usr/bin/ansible-inventory",
    ),
    "busybox": ("busybox-static", "bin/busybox"),
    "buildah": ("buildah libgpgme11 libassuan0 libgpg-error0 libdevmapper1.02.1", "usr/bin/buildah"),
}
"""Packages that are unpacked together, and each program's path there. One on PATH is not used instead."""


def in_ci() -> bool:
    return os.environ.get("CI", "").lower() in ("true", "1")


def unavailable(reason: str) -> NoReturn:
    if in_ci():
        pytest.fail(f"{reason} (with CI=true nothing may be skipped)", pytrace=False)
    pytest.skip(reason)


def skip_if_quick(need: str) -> None:
    """`pytest --quick` leaves out each test as it asks for a server, so no list of them can go stale."""
    if quick:
        pytest.skip(f"--quick: it needs {need}")


def repeats(cases: Sequence[T]) -> Sequence[T]:
    """Cases that repeat one test, such as terminal sizes or batches of seeds.

    `--quick` runs the first, `--sweep` all, and a plain run the first half.
    """
    return cases if sweep else cases[: 1 if quick else max(len(cases) // 2, 1)]


def tool(name: str) -> Path:
    skip_if_quick(name)
    found = _find(name)
    if isinstance(found, str):
        unavailable(f"{name} cannot be had on this machine: {found}")
    return found


@cache
def _find(name):
    """A path, or why there is none; a failed download is not tried again for each test."""
    if name in _CONDA:
        package, version = _CONDA[name]
        folder = f"{package}-{version.strip('<>=.*')}"
        program = f"bin/{name.partition(':')[0]}"
        return _cached(folder, program, lambda prefix: _from_conda(f"{package} {version}", prefix))
    if name in _DEBIAN_SETS:
        packages, program = _DEBIAN_SETS[name]
        return _cached(packages.split()[0], program, lambda root: _from_debian(packages, root))
    packages, program = _DEBIAN[name]
    if path := shutil.which(name) or shutil.which(program):
        return Path(path)
    for package in reversed(packages.split()):
        found = _cached(package, f"usr/bin/{program}", lambda root, name=package: _from_debian(name, root))
        if isinstance(found, Path):
            break
    return found


def _cached(folder, program, fetch):
    root, done = CACHE / folder, CACHE / f"{folder}.done"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and root.exists()):
            shutil.rmtree(root, ignore_errors=True)
            try:
                with netns.outside():
                    fetch(root)
            except Exception as error:  # py-rattler's errors share no base class.
                return f"{error} {getattr(error, 'stderr', '')}".strip()
            done.touch()
    return root / program if (root / program).exists() else f"{folder} has no {program}"


def _from_conda(spec, prefix):
    import rattler

    async def install():
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=CACHE / "conda-index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=CACHE / "conda-packages", show_progress=False)

    # The caller may be inside an event loop of its own.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, install()).result()


def _from_debian(packages, root):
    """Unpack packages without installing them, which needs no root and starts no service."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*command):
            subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, timeout=240)

        try:
            run("apt-get", "download", *packages.split())
        except subprocess.CalledProcessError:
            Path(folder, "lists/partial").mkdir(parents=True)
            private = ("-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}")
            run("apt-get", *private, "update")
            run("apt-get", *private, "download", *packages.split())
        for archive in Path(folder).glob("*.deb"):
            run("dpkg", "-x", archive, root)
    if (program := root / "usr/bin/prometheus-alertmanager").exists():
        # Debian builds in the place of the default templates. Made relative, it is found from `root`.
        place = b"share/prometheus/alertmanager"
        program.write_bytes(program.read_bytes().replace(b"/usr/" + place, b"usr//" + place))
