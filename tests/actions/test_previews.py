"""What the previews of cordon, uncordon, drain and rebalance say, as the commands print them."""

import json
import re
import shlex

import pytest

from gputop.actions.cordon import Cordon, CordonOptions, UncordonOptions
from tests.actions.rig import act, add_nodes, cards_of, cordoned
from tests.lab.in_process import run_here
from tests.plan.fleets import CASES, GPU, READY, pod

UPGRADE = ["--objects", CASES.parent / "operator/driver-upgrade.json", "--dry-run"]
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"


@pytest.mark.parametrize("words", [["cordon"], ["drain", "--ignore-daemonsets"]])
def test_a_cordon_that_starts_a_driver_upgrade_says_so(words):
    warning = "starts the driver upgrade that is waiting on req,"
    assert warning in run_here("gputop", *words, "req", "off", *UPGRADE).stderr
    assert "driver upgrade" not in run_here("gputop", *words, "off", *UPGRADE).stderr


async def test_the_printed_command_holds_the_upgrade_back(api_server):
    api_server.add_node("n", labels={UPGRADE_STATE: "upgrade-required"})
    how = {"dry_run": "server"}
    (warning,) = (await act(api_server, Cordon, CordonOptions(), ["n"], how=how)).preview.warnings
    api_server.kubectl(*shlex.split(warning.partition("first run: kubectl")[2]))
    assert not (await act(api_server, Cordon, CordonOptions(), ["n"], how=how)).preview.warnings


@pytest.mark.parametrize(("node", "says"), [("mid", "is under way"), ("failed", "upgrade has failed")])
def test_an_uncordon_in_an_unfinished_upgrade_is_warned_of_by_name_and_skipped_by_selector(node, says):
    named = run_here("gputop", "uncordon", node, *UPGRADE)
    assert (says in named.stderr, "1 node to uncordon" in named.stdout) == (True, True)
    selector = f"--selector=kubernetes.io/hostname={node}"
    assert "0 nodes to uncordon" in run_here("gputop", "uncordon", selector, *UPGRADE).stdout
    assert "1 node to uncordon" in run_here("gputop", "uncordon", selector, "--force", *UPGRADE).stdout


@pytest.mark.parametrize("known_by", ["exporter", "kubelet"])
async def test_an_uncordon_notices_a_gpu_that_is_still_lost(cluster, known_by):
    add_nodes(cluster, "n")
    cluster.kubectl("cordon", "n")
    with cards_of(cluster) as cards:
        if known_by == "exporter":
            cards.facts = {"up": False, "error": "GPU is lost"}
        else:
            cluster.request("PATCH", "/api/v1/nodes/n/status", {"status": {"allocatable": {GPU: "0"}}})
        await act(cluster, Cordon, UncordonOptions(), [], "pool=gpu", **cards.exporters)
        assert cordoned(cluster, "n")
        named = await act(cluster, Cordon, UncordonOptions(), ["n"], **cards.exporters)
    assert ("still lost or suspect" in named.preview.warnings[0], cordoned(cluster, "n")) == (True, False)


@pytest.fixture
def uneven(tmp_path):
    """100 nodes with two GPUs each. Half of them are full, and half are empty."""
    size = {"cpu": "64", "memory": "64Gi", "pods": "110", GPU: "8"}
    labels = {f"{GPU}.count": "2", f"{GPU}.replicas": "4"}
    items = []
    for number in range(100):
        name = f"node-{number}"
        status = {"capacity": size, "allocatable": size, "conditions": READY}
        items.append(
            {"kind": "Node", "metadata": {"name": name, "uid": name, "labels": labels}, "status": status}
        )
        for slot in range(8 * (number % 2)):
            items.append({"kind": "Pod"} | pod(f"p-{number}-{slot}", spec={"nodeName": name}).raw)
    path = tmp_path / "uneven.json"
    path.write_text(json.dumps({"kind": "List", "items": [{"apiVersion": "v1"} | item for item in items]}))
    return ["rebalance", "--by=slices", "--objects", path, "--dry-run"]


def test_a_rebalance_of_a_large_fleet_fits_on_a_screen(uneven):
    lines = run_here("gputop", *uneven).stdout.splitlines()
    assert len(lines) < 45
    assert sum(line.startswith("ns/p-") and "slice" in line for line in lines) == 5


def test_show_all_lists_what_the_groups_count(uneven):
    grouped, whole = run_here("gputop", *uneven).stdout, run_here("gputop", *uneven, "--show-all").stdout
    staying = whole.partition("STAYS")[2].count("\nns/p-")
    assert staying > 300
    assert f"--show-all lists all {staying} pods" in grouped
    assert len(re.findall(r"^node-\d+ ", whole, re.MULTILINE)) == 100


def test_slices_are_counted_by_node_and_the_summary_says_so(uneven):
    assert re.search(r"leaving \d+ nodes over 80%", run_here("gputop", *uneven).stdout)
