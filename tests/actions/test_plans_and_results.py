"""Plans as values, the caps, and the JSON of every action."""

import json
import pkgutil
import signal
import subprocess
from itertools import takewhile
from typing import get_args

import msgspec
import pytest

from gputop.actions.context import ActionContext
from gputop.actions.drain import Drain
from gputop.actions.enforce import Enforce
from gputop.actions.executor import execute_plan
from gputop.actions.json_report import ActionReport
from gputop.actions.registry import ACTIONS, Request
from gputop.actions.results import Reason
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from gputop.model.base import Record
from gputop.model.k8s.objects import Pod
from gputop.plan.caps import Caps
from gputop.plan.drain import DrainOptions
from gputop.plan.enforce import EnforceOptions
from gputop.plan.steps import Plan, Step
from gputop.plan.why import Why
from gputop.util.units import MIB
from tests.actions.rig import QUICK, act, add_nodes, cards_of, command, connected, cordoned, fill, uids
from tests.lab.gateway import is_real_eviction
from tests.lab.in_process import run_here
from tests.lab.processes import wait_for
from tools.generate.doc_pages import DOCS

OWNED = {"owner": ("ReplicaSet", "web")}
ALL = ["--force", "--ignore-daemonsets", "--delete-emptydir-data"]


def report_of(*words):
    run = run_here("gputop", *words, "--demo", "-o", "json")
    report = msgspec.json.decode(run.stdout, type=ActionReport)
    assert (report.exit_code, report.demo) == (run.returncode, True)
    return report


@pytest.mark.parametrize(
    ("words", "outcome", "reasons"),
    [
        (["cordon", "desk-01", "--yes"], "done", ["cordoned"]),
        (["cordon", "desk-01", "--dry-run=server"], "done", ["cordoned"]),
        (["cordon", "desk-01", "--dry-run"], "planned", None),
        (["cordon", "desk-02"], "nothing_to_do", None),
        (["uncordon", "desk-02", "--yes"], "done", ["uncordoned"]),
        (["evict", "vdi/desk-0", "--yes"], "done", ["evicted"]),
        (["evict", "vdi/desk-0", "--yes", "--max-evictions=0"], "refused", None),
        (["suspend", "lab/scratch-0", "--yes"], "done", ["suspended", "stopped"]),
        (["resume"], "nothing_to_do", None),
        (["drain", "infer-02", *ALL, "--yes"], "done", ["cordoned", "evicted", "evicted", "drained"]),
        (["drain", "lab-01", "--yes"], "refused", None),
        (["rebalance", "--yes"], "done", ["moved", "untainted", "evicted"]),
        (["rebalance", "--sources=desk-01"], "stuck", None),
        (["rebalance", "--cleanup"], "nothing_to_do", None),
        (["enforce"], "nothing_to_do", None),
    ],
)
def test_every_action_prints_its_plan_and_result_as_json(words, outcome, reasons):
    report = report_of(*words)
    assert (report.action, report.outcome) == (words[0], outcome)
    assert (report.result and [step.reason for step in report.result.steps]) == reasons
    assert bool(report.plan.refusals) == (outcome == "refused")
    manual = (DOCS / "actions.md").read_text()
    plan = report.plan
    assert [
        each for each in (*plan.steps, *plan.warnings, *plan.refusals) if f"`{each.reason}`" not in manual
    ] == []


def test_the_manual_explains_every_reason_of_a_result():
    manual = (DOCS / "actions.md").read_text()
    assert [reason for reason in get_args(Reason) if f"`{reason}`" not in manual] == []


@pytest.mark.parametrize("spec", ACTIONS.values(), ids=list(ACTIONS))
async def test_each_option_of_an_action_has_a_flag_in_the_registry(spec):
    async with build_monitor(Options(demo=True)) as monitor:
        action = pkgutil.resolve_name(spec.builder)(monitor, Request())
    assert action.name == spec.name
    unused = {"namespace", "pod_selector" if spec.name == "apply" else ""}
    assert set(action.options.__struct_fields__) - unused <= {flag.field for flag in spec.flags}


@pytest.fixture
def pods(api_server):
    """Two pods on each of two nodes, in two namespaces."""
    for node in "ab":
        api_server.add_node(node)
    return [
        msgspec.convert(api_server.add_pod(f"on-{node}", node, namespace=namespace, **OWNED), Pod)
        for node in "ab"
        for namespace in ("x", "y")
    ]


@pytest.mark.parametrize(
    ("caps", "evicted"),
    [
        (Caps(), "x/on-a y/on-a x/on-b y/on-b"),
        (Caps(max_evictions=3), "x/on-a y/on-a x/on-b"),
        (Caps(max_evictions_per_node=1), "x/on-a x/on-b"),
        (Caps(max_evictions_per_namespace=1), "x/on-a y/on-a"),
    ],
)
async def test_the_evictor_holds_the_caps_of_any_plan_that_it_is_given(api_server, pods, caps, evicted):
    plan = Plan("evict", Record(), tuple(Step("evict", pod, Why("", "fits")) for pod in pods), caps=caps)
    async with connected(api_server) as monitor:
        result = await execute_plan(ActionContext(monitor, timeouts=QUICK), plan, print)
    expected = {pod.key: "evicted" if pod.key in evicted else "cap" for pod in pods}
    assert {step.target.key: step.reason for step in result.steps} == expected
    assert uids(api_server) == {pod.uid for pod in pods if pod.key not in evicted}


async def test_a_drain_over_a_cap_changes_nothing(api_server, pods):
    how = {"caps": Caps(max_evictions_per_node=2)}

    def add_a_third():
        api_server.add_pod("late", "a", **OWNED)

    late = await act(api_server, Drain, DrainOptions(), ["a"], how=how, meanwhile=add_a_third)
    assert "--max-evictions-per-node=2" in late.preview.command
    assert (late.result.code, cordoned(api_server, "a"), len(uids(api_server))) == (1, False, 5)
    (refusal,) = (await act(api_server, Drain, DrainOptions(), ["a"], how=how)).preview.refusals
    assert refusal.endswith("would exceed --max-evictions-per-node=2 on a")


@pytest.fixture
def hogs(cluster):
    """Two workloads are over their budgets, each on a full GPU."""
    add_nodes(cluster, "a", "b", gpus=1)
    fill(cluster, {"a": [15000], "b": [15000]})
    with cards_of(cluster) as cards:
        cards.facts = {"nearly_full_seconds": 61}
        over = {"memory_budget_bytes": 1000 * MIB, "budget_kind": "explicit"}
        cards.uses = {"a-0": over, "b-0": over}
        yield cards


async def test_enforce_stops_at_its_cap(cluster, hogs):
    before = uids(cluster)
    outcome = await act(
        cluster, Enforce, EnforceOptions(), how={"caps": Caps(max_evictions=1)}, **hogs.exporters
    )
    assert (outcome.result.code, len(before - uids(cluster))) == (0, 1)
    assert "would exceed --max-evictions=1" in outcome.preview.tables[0].rows[1].cells[2]


async def test_enforce_warns_that_the_hog_will_be_back(cluster, hogs):
    outcome = await act(cluster, Enforce, EnforceOptions(), how={"dry_run": "server"}, **hogs.exporters)
    assert any("same GPU" in warning for warning in outcome.preview.warnings)


def test_a_watch_prints_a_document_for_each_round_and_keeps_its_cap(cluster, gateway, hogs):
    before = uids(cluster)
    words = command(gateway, "enforce", "--watch", "--yes", "-ojson", "--max-evictions=1", *hogs.flags())
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            first = "".join(takewhile(lambda line: line != "}\n", run.stdout)) + "}"
            polls = len(hogs.server.requests)
            wait_for(lambda: len(hogs.server.requests) > polls + 2)
        finally:
            run.send_signal(signal.SIGTERM)
        last = run.stdout.read()
    assert [step["reason"] for step in json.loads(first)["result"]["steps"]] == ["evicted"]
    assert (json.loads(last)["outcome"], json.loads(last)["exit_code"], run.returncode) == ("cancelled", 0, 0)
    assert sum(map(is_real_eviction, gateway.server.requests)) == len(before - uids(cluster)) == 1
