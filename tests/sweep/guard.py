"""The guard in the fault sweep. It runs until its work is done, and is then stopped."""

import json
import os
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from gputop.guard.policies.state import read_state
from gputop.util.units import MIB
from tests.actions.rig import add_nodes, cards_of, fill, our_taints
from tests.guard.rig import GUARD_LEASE, LOST, SHORT_WAITS, NodeCards
from tests.lab.processes import wait_for
from tests.sweep import checks
from tests.sweep.runs import is_write, run
from tests.sweep.scenarios import Enforce, Rebalance, Scenario, Suspend

_CUT_SHORT = ("sigterm", "kill_9", "applied_then_unreachable")


class GuardScenario(Scenario):
    act = ""
    awaited = frozenset()
    """The actions that one run must report."""
    may_cordon = frozenset()
    settings = {}

    @staticmethod
    def parse(printed):
        return [json.loads(line) for line in printed.splitlines(keepends=True) if line.endswith("\n")]

    def is_swept(self, request):
        """The requests with which every guard starts are left to `Faults`."""
        if is_write(request):
            return request.nth <= 4
        is_shared = request.path in ("/api/v1/nodes", "/api/v1/pods", GUARD_LEASE)
        return request.nth == 1 and not (is_shared or "/selfsubject" in request.path)

    def start_guard(self):
        self.cards = self.enter_context(cards_of(self.cluster, NodeCards))
        config = Path(self.enter_context(TemporaryDirectory())) / "settings.yaml"
        config.write_text(yaml.safe_dump({"guard": SHORT_WAITS | self.settings}))
        self.words, self.consent = (
            ("guard", f"--config={config}", *self.cards.flags()),
            (f"--act={self.act}",),
        )
        self.is_second_run = False

    def restore(self):
        super().restore()
        self.cluster.request("DELETE", GUARD_LEASE, check=False)

    def stop_when_done(self, process, folder, is_unreachable):
        """A removal that was entered but not made counts for the hour, so the work may never be done."""
        renewals = set()

        def is_done():
            if not process.is_alive() or is_unreachable.is_set():
                return True
            if "This guard leads" not in (folder / "stderr").read_text():
                return False
            lease = self.cluster.request("GET", GUARD_LEASE, check=False)
            renewals.add(lease["spec"]["renewTime"])
            if self.is_second_run:
                return len(renewals) > 10
            return not self.undone(self.parse((folder / "stdout").read_text())) or len(renewals) > 60

        try:
            wait_for(is_done)
        finally:
            if process.is_alive():
                os.kill(process.pid, signal.SIGTERM)

    def undone(self, decisions, outcomes=("done",)):
        return set(self.awaited) - {each["action"] for each in decisions if each["outcome"] in outcomes}


class Faults(GuardScenario):
    """`a` has lost its GPU, under two pods of which the cap lets one go. `b` is full."""

    act, awaited, may_cordon = "placement,faults", {"taint", "cordon", "evict"}, {"a"}
    settings = {"evictions_per_hour": {"node": 1}}
    most_removed, replicas = 1, 2

    def is_swept(self, request):
        return request.nth <= 4

    def build(self):
        add_nodes(self.cluster, "a", "b")
        fill(self.cluster, {"a": [1, 1]}, together=True)
        self.start_guard()
        self.cards.by_node = {"a": LOST, "b": {"memory_used_bytes": 15300 * MIB}}

    def restore(self):
        super().restore()
        self.settle()
        self.gather_on("a")


class FalseAlarm(GuardScenario):
    """Every GPU seems to be lost."""

    act, awaited, may_cordon = "faults", {"cordon", "warn"}, {"a", "b"}
    replicas = 2

    def build(self):
        add_nodes(self.cluster, "a", "b")
        fill(self.cluster, {"a": [1], "b": [1]}, together=True)
        self.start_guard()
        self.cards.facts = LOST


class Budgets(GuardScenario, Enforce):
    act, awaited = "budgets", {"evict"}

    def build(self):
        add_nodes(self.cluster, "a", "b", gpus=1)
        fill(self.cluster, {"a": [15000], "b": [15000]}, together=True)
        self.start_guard()
        self.cards.facts = {"nearly_full_seconds": 61}
        self.cards.uses = {"app": {"memory_budget_bytes": 1000 * MIB, "budget_kind": "explicit"}}


class Pressure(GuardScenario, Rebalance):
    act, awaited, most_removed = "pressure", {"move"}, 1

    def build(self):
        super().build()
        self.start_guard()
        self.cards.uses = {"app": {"utilization_ratio": 0.25}}
        self.cards.by_node = {"hot": {"utilization_ratio": 1, "saturated_seconds": 600}}


class Idle(GuardScenario, Suspend):
    act, awaited = "idle", {"suspend"}

    def build(self):
        add_nodes(self.cluster, "a")
        marks = {
            "lab/mib": "1",
            "gputop.io/reclaim-idle-after": "1h",
            "gputop.io/reclaim-idle-when": "always",
        }
        self.cluster.add_deployment("app", 2, annotations=marks)
        self.start_guard()
        self.cards.uses = {"app": {"quiet_seconds": 4000}}


GUARD_SCENARIOS = {
    "guard": Faults,
    "guard-false-alarm": FalseAlarm,
    "guard-budgets": Budgets,
    "guard-pressure": Pressure,
    "guard-idle": Idle,
}


def _check_harm(scenario, ran, before, after):
    cluster, gone = scenario.cluster, before.pods.keys() - after.pods.keys()
    assert "Traceback" not in ran.stderr
    assert all(scenario.may_remove(before.pods[uid]) for uid in gone), "a bystander is gone"
    assert len(gone) <= scenario.most_removed, "a cap was passed"
    assert ran.fewest_available >= scenario.min_available, "the PodDisruptionBudget was broken"
    assert after.cordoned <= scenario.may_cordon, "a healthy node is cordoned"
    assert len(after.cordoned) <= 1, "the cordon budget was passed"
    state = read_state(
        cluster.request("GET", GUARD_LEASE, check=False).get("metadata", {}).get("annotations", {})
    )
    assert gone <= {removal.uid for removal in state.removals}, "a removal is not counted in the cluster"
    assert after.cordoned <= state.cordons.keys(), "a cordon is not counted in the cluster"
    return state


def _check_report(ran, fault, before, after):
    live = {f"default/{pod['metadata']['name']}" for pod in after.pods.values()}
    is_true = {
        "cordon": lambda subject: subject.removeprefix("node/") in after.cordoned,
        "evict": lambda subject: subject not in live,
        "move": lambda subject: subject not in live,
        "suspend": lambda subject: subject.rpartition("/")[2] in after.stopped,
    }
    for each in ran.report or ():
        if each["outcome"] == "done" and each["action"] in is_true:
            assert is_true[each["action"]](each["subject"]), f"{each} is not true"
    if ran.code == -signal.SIGKILL:
        return
    assert ran.code == 0 or (ran.code == 1 and fault in ("refused", "applied_then_unreachable"))
    assert ran.code or not after.tainted, "it exited 0, and left a taint"
    if before.pods.keys() - after.pods.keys() or after.cordoned:
        assert any(each["outcome"] in ("done", "unknown", "failed") for each in ran.report or ()), (
            "it kept quiet"
        )


def try_guard_case(scenario, gateway, folder, fault=None, request=None):
    """Run and check one case. If it is cut short, another guard takes over, within the same limits."""
    cluster, before = scenario.cluster, checks.read_state(scenario.cluster)
    scenario.is_second_run = False
    first = run(scenario, gateway, folder, fault, request)
    try:
        state = _check_harm(scenario, first, before, after := checks.read_state(cluster))
        _check_report(first, fault, before, after)
        if fault not in _CUT_SHORT and not first.code:
            unsaid = scenario.undone(first.report or (), ("done", "failed", "unknown"))
            assert unsaid <= ({"evict", "move", "suspend"} if state.removals else set()), "it gave up"
        if (fault in _CUT_SHORT or first.code) and any(map(is_write, first.requests)):
            scenario.settle()
            scenario.is_second_run = True
            second = run(scenario, gateway, folder)
            _check_harm(scenario, second, before, after := checks.read_state(cluster))
            assert (second.code, len(after.cordoned)) == (0, min(len(scenario.may_cordon), 1))
            assert not [taint for taint in our_taints(cluster) if "no-room" in taint["key"]]
    except AssertionError as error:
        error.add_note(f"{fault} at {request} exited {first.code}:\n{first.stderr}\n{first.report}")
        error.add_note(f"The last run said:\n{(folder / 'stderr').read_text()}")
        raise
    finally:
        scenario.settle()
        scenario.restore()
        scenario.settle()
    return first._replace(requests=[each for each in first.requests if scenario.is_swept(each)])
