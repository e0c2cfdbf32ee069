"""`gputop guard` on the command line."""

import json
import signal
import subprocess

import httpx
import pytest
from msgspec.structs import replace

from gputop.history.recording.writer import RecordingWriter, Retention
from gputop.model.fleet import Fleet
from tests.guard.rig import LOST
from tests.lab.exporter import BIN, values
from tests.lab.in_process import run_here
from tests.lab.processes import free_port, wait_for
from tests.plan.fleets import NOW, node, pod, pods


def test_on_the_demo_it_acts_serves_its_metrics_and_stops_cleanly():
    address = f"127.0.0.1:{free_port()}"
    words = [
        BIN / "gputop",
        "guard",
        "--demo",
        "--act",
        "placement, Faults",
        f"--listen={address}",
        "-o",
        "json",
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as guard:
        try:

            def counts():
                page = httpx.get(f"http://{address}/metrics", trust_env=False).text
                found = values(page, "gputop_guard_actions_total", "policy", "action", "reason", "outcome")
                return {("faults", "cordon", "lost", "done"), ("placement", "taint", "vram", "done")} <= {
                    *found
                }

            wait_for(lambda: guard.poll() is not None or counts())
        finally:
            guard.send_signal(signal.SIGTERM)
            printed, said = guard.communicate(timeout=60)
    decisions = [json.loads(line) for line in printed.splitlines()]
    assert {"demo": True, "subject": "node/job-01", "outcome": "done"}.items() <= next(
        each for each in decisions if each["action"] == "cordon"
    ).items()
    assert (guard.returncode, "Took the taint off" in said, "budgets only reports" in said) == (0, True, True)


def test_a_replay_says_what_it_would_have_done_and_when(tmp_path):
    writer = RecordingWriter(str(file := tmp_path / "night.gputop"), Retention())
    for seconds in [*range(0, 120, 4), *range(600, 620, 4)]:
        count = 4 if 20 <= seconds < 60 else 2
        nodes = [
            node("a", pods("a", *[2000] * count)),
            node("b", [pod("b", 2000)], gpu=LOST if seconds >= 80 else {}),
        ]
        views = tuple(replace(view, read_at=0, feed="exporter") for view in nodes)
        writer.add(Fleet(now=NOW + seconds, nodes=views), 10, [])
    writer.close()
    done = run_here("gputop", "guard", "--replay", file, "-o", "json")
    decisions = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["at"] - NOW, each["outcome"], each["action"], each["subject"]) for each in decisions] == [
        (20, "would", "taint", "node/a"),
        (60, "would", "untaint", "node/a"),
        (80, "would", "cordon", "node/b"),
        (92, "would", "evict", "ns/b"),
    ]
    assert "would have done: cordon 1, evict 1, taint 1, untaint 1." in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--demo --act placment", "Did you mean 'placement'?"),
        ("--demo --act=", "--act takes placement"),
        ("--demo --act faults --readonly", "read-only"),
        ("--replay night.gputop --act faults", "--replay does not go with --act"),
        ("--demo --pause --reset", "--pause does not go with --reset"),
        ("--demo -n vdi", "takes no -n"),
        ("--demo --at 03:12", "takes no --at"),
        ("--demo --listen nowhere", "Cannot listen"),
        ("--exporter 127.0.0.1:1", "No policy works without a cluster"),
    ],
)
def test_a_mistake_gets_a_message(words, message):
    done = run_here("gputop", "guard", *words.split())
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_a_policy_that_is_off_cannot_act(monkeypatch):
    monkeypatch.setenv("GPUTOP_GUARD_IDLE_ENABLED", "false")
    assert "guard.idle.enabled turns it off" in run_here("gputop", "guard", "--demo", "--act=idle").stderr
