"""What a command says while it plans."""

from contextlib import asynccontextmanager

from gputop.actions import drain
from gputop.cli import run_action
from gputop.feeds.monitor import Monitor
from tests.lab.in_process import run_here
from tests.plan.fleets import CASES


def test_the_progress_line_follows_a_drain_from_loading_to_its_last_pod(monkeypatch):
    describers, lines = [], []

    @asynccontextmanager
    async def showing(describe):
        describers.append(describe)
        yield

    def look_before(owner, name):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: lines.append(describers[0]()) or usual(*given))

    monkeypatch.setattr(run_action, "showing_progress", showing)
    look_before(Monitor, "_wait_or_raise")
    look_before(drain, "read_drain_inputs")
    look_before(drain.Drain, "_note_progress")
    objects = str(CASES / "rebalance-bounce.json")
    run_here("gputop", "drain", "-l", "kubernetes.io/hostname", "--force", "--dry-run", "--objects", objects)
    assert lines[0].startswith("Loading: ")
    assert lines[1].startswith("Planning: reading the pods of ")
    assert lines[3].startswith("Planning: simulated 1 of ")
