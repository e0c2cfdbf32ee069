"""The fixtures of the tests on a real kubelet. Start with the docstring of `tests/e2e/lab/__init__.py`."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.chart.helm import ROOT
from tests.e2e.lab.images import Builder, Image
from tests.e2e.lab.lab import Lab, require_suitable_machine
from tests.lab.shell import Shell


class Package(NamedTuple):
    command: Path
    """`gputop`, installed from a wheel into an environment of its own."""
    image: Image
    """Built from that command's bundle."""


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    require_suitable_machine()
    with Builder(tmp_path_factory.mktemp("images")) as builder:
        yield builder


@pytest.fixture(scope="session")
def package(builder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t=wheel", "-d", folder], cwd=ROOT, check=True
    )
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    programs = folder / "venv/bin"
    subprocess.run([programs / "pip", "install", *folder.glob("*.whl")], check=True, capture_output=True)
    subprocess.run([programs / "gputop", "bundle", folder / "bundle"], check=True, capture_output=True)
    return Package(programs / "gputop", builder.build(folder / "bundle/image"))


@pytest.fixture
def lab(builder, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), builder) as lab:
        yield lab


@pytest.fixture
def shell(package, lab, tmp_path):
    return Shell(tmp_path, lab.cluster.kubeconfig, package.command)
