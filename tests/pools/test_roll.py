"""`roll` on the real control plane."""

import os
import signal

import pytest

from tests.actions.rig import cordoned, our_taints
from tests.lab.processes import wait_for
from tests.pools.rig import assert_in_service, reboot_command, sessions, versions

OWNED = {"owner": ("ReplicaSet", "web")}


def test_a_failure_stops_it_with_that_node_cordoned_and_a_repeat_resumes(cluster, terminal_for, tmp_path):
    terminal = terminal_for("a", "b", "c")
    for name in ("a", "a", "b"):
        cluster.add_pod(f"on-{name}-{len(sessions(cluster))}", name, **OWNED)
    log, broken = tmp_path / "log", tmp_path / "broken"
    broken.touch()
    fail = "echo 'no \x1b[2Jsudo' >&2; exit 255"
    command = f'echo "$NODE" >> {log}; if [ "$NODE" = b ] && [ -e {broken} ]; then {fail}; fi'
    words = ("roll", "a", "b", "c", "--yes", "--run", command)

    unchanged = versions(cluster)
    terminal.run(*words, "--dry-run=server")
    assert (versions(cluster), log.exists()) == (unchanged, False)

    failed = terminal.run(*words, code=1)
    assert "node/b | no \ufffd[2Jsudo" in failed.out
    assert "node/b not finished: the command exited with 255" in failed.err
    assert [cordoned(cluster, name) for name in "abc"] == [False, True, False]
    assert not our_taints(cluster)
    assert str(log) not in str(cluster.node("b")["metadata"]["annotations"])
    assert terminal.json("pools")["pools"][0]["progress"] == {"action": "roll", "done": 1, "total": 3}

    broken.unlink()
    resumed = terminal.run("roll", "-l", "pool=vdi", *words[4:])
    assert "This resumes the roll" in resumed.err
    assert log.read_text().split() == ["c", "b", "b", "a"]
    assert_in_service(terminal.nodes)
    assert "resumes" not in terminal.run(*words, "--dry-run").err


def test_it_starts_a_node_only_if_its_sessions_fit_elsewhere(cluster, terminal_for):
    terminal = terminal_for("a", "b", replicas=2, gpus=1)
    cluster.add_deployment("desk", 3)
    before = versions(cluster)
    refused = terminal.run("roll", "-l", "pool=vdi", "--run=true", "--yes", code=1)
    assert "No node can start" in refused.err
    assert versions(cluster) == before
    terminal.run("roll", "-l", "pool=vdi", "--run=true", "--yes", "--allow-pending")
    wait_for(lambda: len(sessions(cluster)) == 3)


def test_room_that_goes_meanwhile_stops_it_before_the_next_cordon(cluster, terminal_for, tmp_path):
    terminal = terminal_for("a", "b", replicas=2, gpus=1)
    cluster.request("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    wait_for(lambda: cluster.node("a")["spec"].get("taints"))
    cluster.add_deployment("desk", 1)
    cluster.request("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": None}})
    go = tmp_path / "go"
    process = terminal.start(
        "roll", "a", "b", "--yes", "--node-timeout=3s", f"--run=until [ -e {go} ]; do sleep 0.05; done"
    )
    wait_for(lambda: cordoned(cluster, "a"))
    cluster.request("PATCH", "/api/v1/nodes/a/status", {"status": {"allocatable": {"cpu": "10m"}}})
    go.touch()
    stopped = terminal.finish(process)
    assert (stopped.code, "node/b not rolled: no room elsewhere for 1 session" in stopped.err) == (1, True)
    assert (len(sessions(cluster)), cordoned(cluster, "b")) == (1, False)


@pytest.mark.parametrize(
    ("reboots", "cause"),
    [(False, "it has not rebooted"), (True, "4 of its 8 nvidia.com/gpu are allocatable")],
)
def test_a_node_that_does_not_come_back_whole_stays_cordoned(cluster, terminal_for, tmp_path, reboots, cause):
    terminal = terminal_for("a", "b")
    with reboot_command(terminal.nodes, tmp_path, loses_a_gpu=True) as (command, _):
        words = (
            "roll",
            "a",
            "b",
            "--reboot",
            "--yes",
            "--node-timeout=2s",
            "--run",
            command if reboots else "exit 255",
        )
        assert f"node/a not finished: after 2 s, {cause}" in terminal.run(*words, code=1).err
    assert [cordoned(cluster, name) for name in "ab"] == [True, False]


def test_a_signal_ends_the_command_too(cluster, terminal_for, tmp_path):
    terminal = terminal_for("a")
    started, ended = tmp_path / "started", tmp_path / "ended"
    process = terminal.start(
        "roll", "a", "--yes", f"--run=trap 'touch {ended}' TERM; touch {started}; sleep 100 & wait"
    )
    wait_for(started.exists)
    os.kill(process.pid, signal.SIGTERM)
    stopped = terminal.finish(process)
    assert (stopped.code, ended.exists(), "Still cordoned: a." in stopped.err) == (130, True, True)


def test_a_node_that_vanishes_after_its_command_stops_it(cluster, terminal_for, tmp_path):
    terminal = terminal_for("a", "b")
    started, go = tmp_path / "started", tmp_path / "go"
    command = f"--run=touch {started}; until [ -e {go} ]; do sleep 0.05; done"
    process = terminal.start("roll", "a", "b", "--yes", "--node-timeout=2s", command)
    wait_for(started.exists)
    cluster.request("DELETE", "/api/v1/nodes/a")
    go.touch()
    stopped = terminal.finish(process)
    assert (stopped.code, "its Node object is gone" in stopped.err, cordoned(cluster, "b")) == (
        1,
        True,
        False,
    )
