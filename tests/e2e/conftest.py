"""The fixtures of the tests on a real kubelet. Start with the docstring of `tests/e2e/lab/__init__.py`."""

import pytest

from tests.e2e.lab.images import Builder
from tests.e2e.lab.lab import Lab, require_suitable_machine


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    require_suitable_machine()
    with Builder(tmp_path_factory.mktemp("images")) as builder:
        yield builder


@pytest.fixture
def lab(builder, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), builder) as lab:
        yield lab
