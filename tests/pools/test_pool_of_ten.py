"""A pool of ten goes from 4 to 8 replicas, back to 2, through a roll and through a rename."""

import pytest

from tests.actions.rig import cordoned
from tests.lab.controlplane import GPU
from tests.lab.plugin_nodes import CONFIG_MAP, REAL, SHORT
from tests.lab.processes import wait_for
from tests.pools.rig import assert_in_service, offers, reboot_command, sessions, sliced, versions

NAMES = [f"gpu-{number}" for number in range(10)]
SESSIONS = 24


@pytest.mark.timeout(3000)
@pytest.mark.parametrize(
    ("is_killed", "delays"),
    [
        pytest.param(True, SHORT, id="killed", marks=pytest.mark.long),
        pytest.param(False, SHORT, id="undisturbed", marks=pytest.mark.long),
        pytest.param(True, REAL, id="killed-real-delays", marks=pytest.mark.long),
    ],
)
def test_pool_of_ten(cluster, terminal_for, tmp_path, is_killed, delays):
    terminal = terminal_for(*NAMES, delays=delays)
    nodes = terminal.nodes

    def run(is_half_way, *words):
        nodes.settle()
        nodes.reloads.clear()
        if is_killed:
            terminal.kill_when(is_half_way, *words, "--yes")
            assert any(cordoned(cluster, name) for name in NAMES), "it was not killed in the middle of a node"
        done = terminal.run(*words, "--yes")
        assert_in_service(nodes)
        assert nodes.most_cordoned == 1
        return done

    def apply(sharing):
        file = terminal.write(sharing=sharing)
        terminal.run("apply", file, "--check", code=1)
        run(lambda: len(nodes.reloads) >= 5, "apply", file)
        assert sorted(nodes.reloads) == NAMES
        nodes.settle()
        before = versions(cluster)
        assert "Nothing to change: 10 nodes checked." in terminal.run("apply", file, "--yes").out
        assert versions(cluster) == before
        terminal.run("apply", file, "--check")

    cluster.add_deployment("desk", 12)
    first = sessions(cluster).keys()
    apply(sliced(8))
    assert offers(cluster) == dict.fromkeys(NAMES, 16)
    assert sessions(cluster).keys() == first
    assert cluster.request("GET", CONFIG_MAP)["metadata"]["labels"] == {"team": "platform"}

    cluster.add_deployment("desk", SESSIONS)
    nodes.settle()
    low = {uid for uid, pod in sessions(cluster).items() if nodes.slices_of(pod)[1] < 2}
    before = sessions(cluster).keys()
    assert 0 < len(low) < SESSIONS
    apply(sliced(2))
    assert offers(cluster) == dict.fromkeys(NAMES, 4)
    wait_for(lambda: len(sessions(cluster)) == SESSIONS)
    assert before & sessions(cluster).keys() == low

    def evictions():
        events = cluster.request("GET", "/api/v1/events?fieldSelector=reason=Evicted")["items"]
        return len(events)

    evicted_before = evictions()
    with reboot_command(nodes, tmp_path) as (command, rebooted):
        run(lambda: len(rebooted) >= 5, "roll", "-l", "pool=vdi", "--reboot", "--run", command)
    assert sorted(rebooted) == NAMES
    wait_for(lambda: len(sessions(cluster)) == SESSIONS)
    restarted_twice = evictions() - evicted_before - SESSIONS
    print(f"{restarted_twice} of {SESSIONS} sessions restarted twice")
    assert restarted_twice <= SESSIONS // 3
    assert not any(
        "gputop.io/roll" in str(cluster.node(name)["metadata"].get("annotations")) for name in NAMES
    )

    cluster.add_deployment("desk", 6)
    wait_for(lambda: len(cluster.pods("app=desk")) == 6)
    apply(sliced(2, rename=True))
    assert (offers(cluster), offers(cluster, GPU + ".shared")) == (
        dict.fromkeys(NAMES, 0),
        dict.fromkeys(NAMES, 4),
    )
    assert not sessions(cluster)
    cluster.add_deployment("desk", 6, resource=GPU + ".shared")
    nodes.settle()
    assert_in_service(nodes)
