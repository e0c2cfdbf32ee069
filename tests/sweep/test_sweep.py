"""The fault sweep: each action, each request that it makes, and each fault. See docs/faults.md.

By default a seeded sample is run. `make sweep` runs it all.
"""

import random

import pytest

from gputop.actions.registry import ACTIONS
from tests.lab.gateway import Gateway
from tests.sweep import checks
from tests.sweep.guard import GUARD_SCENARIOS, try_guard_case
from tests.sweep.runs import FAULTS, WRITE_FAULTS, is_write, run
from tests.sweep.scenarios import SCENARIOS

SEED = 1
SAMPLED_WRITES, SAMPLED_READS = 2, 1
TRIES = 3
"""How often a case is run until it meets its fault. A poll or a renewal of the Lease is not always made."""


def pytest_generate_tests(metafunc):
    if "faults" in metafunc.fixturenames:
        every = (*FAULTS, *WRITE_FAULTS)
        groups = [[fault] for fault in every] if metafunc.config.getoption("sweep") else [every]
        metafunc.parametrize("faults", groups, ids=lambda group: "sample" if group[1:] else group[0])


def test_every_action_has_a_scenario():
    assert {name.partition("-")[0] for name in SCENARIOS} == set(ACTIONS)


def try_action_case(scenario, gateway, folder, fault=None, request=None):
    """Run and check one case, and leave the cluster ready for the next."""
    before = checks.read_state(scenario.cluster)
    first = run(scenario, gateway, folder, fault, request)
    after = checks.read_state(scenario.cluster)
    try:
        checks.check_harm(scenario, first, before, after)
        checks.check_result(scenario, first, fault, before, after)
        if not checks.is_unchanged(before, after) or any(map(is_write, first.requests)):
            scenario.settle()
            if first.code or after.lease_holder or scenario.words[0] == "enforce":
                second = run(scenario, gateway, folder)
                checks.check_next_run(scenario, second, before, checks.read_state(scenario.cluster))
    except AssertionError as error:
        error.add_note(f"{fault} at {request} exited {first.code}:\n{first.stderr}\n{first.report}")
        error.add_note(f"The last run said:\n{(folder / 'stderr').read_text()}")
        raise
    finally:
        if any(map(is_write, first.requests)):
            scenario.settle()
            scenario.restore()
            scenario.settle()
    return first


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "name",
    [
        *SCENARIOS,
        *(pytest.param(name, marks=[pytest.mark.long] * (name != "guard")) for name in GUARD_SCENARIOS),
    ],
)
def test_sweep(cluster, tmp_path, pytestconfig, record_property, monkeypatch, name, faults):
    if name == "roll":  # It waits for a new reading of each node.
        monkeypatch.setenv("GPUTOP_INTERVAL", "0.5s")
    kind, try_case = (
        (GUARD_SCENARIOS[name], try_guard_case)
        if name in GUARD_SCENARIOS
        else (SCENARIOS[name], try_action_case)
    )
    with kind(cluster) as scenario, Gateway(cluster, tmp_path) as gateway:
        scenario.restore()
        scenario.settle()
        requests = sorted(try_case(scenario, gateway, tmp_path).requests)
        cases = [
            (fault, request)
            for fault in faults
            for request in requests
            if fault in FAULTS or is_write(request)
        ]
        if not pytestconfig.getoption("sweep"):
            cases = _sample(cases, random.Random(f"{SEED} {name}"))
        findings, met = [], 0
        for case in cases:
            try:
                met += any(try_case(scenario, gateway, tmp_path, *case).met_fault for _ in range(TRIES))
            except AssertionError as error:
                findings.append("\n".join((str(error), *getattr(error, "__notes__", ()))))
    record_property("sweep", (name, len(cases), met, len(findings)))
    assert not findings, "\n\n".join(findings)
    assert met > len(cases) / 2


def _sample(cases, chance):
    """Sample the requests that every run makes, so that the same seed picks the same cases."""
    firsts = [(fault, request) for fault, request in cases if request.nth == 1]
    writes = [case for case in firsts if is_write(case[1]) and "/events" not in case[1].path]
    reads = [case for case in firsts if not is_write(case[1])]
    return chance.sample(writes, SAMPLED_WRITES) + chance.sample(reads, SAMPLED_READS)
