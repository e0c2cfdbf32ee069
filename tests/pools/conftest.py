from contextlib import ExitStack

import pytest

from tests.lab.plugin_nodes import PluginNodes
from tests.pools.rig import Terminal


@pytest.fixture
def terminal_for(cluster, tmp_path, monkeypatch):
    """Takes the arguments of `PluginNodes`, and returns a `Terminal` on those nodes."""
    monkeypatch.setenv("GPUTOP_INTERVAL", "0.5s")
    with ExitStack() as stack:
        yield lambda *names, **how: Terminal(
            stack.enter_context(PluginNodes(cluster, names, **how)), tmp_path
        )
