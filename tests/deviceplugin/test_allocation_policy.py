"""The device plugin's allocation policy, from where it is set to what the commands say.

On node a, GPU 0 has three pods and 1,860 MiB free, and GPU 1 is empty. Node b has one pod of 4,500 MiB.
"""

import json

import pytest

from gputop.actions.plan_inputs import read_plan_inputs
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options
from tests.advice.objects import LABEL, answer, invoke, saved, sharing
from tests.cases import CASES

READINGS = CASES / "allocation/packed.prom"
VARIABLE = "SHARED_DEVICES_ALLOCATION_POLICY"
FLAG = "--shared-devices-allocation-policy"
PACKED, DISTRIBUTED, UNKNOWN = "will not run well (a: has 1.8 GiB", "fits on a", "allocation policy"


def objects(*, file="packed", version="v0.20.0", plugin=(), policy=(), label=None, without=(), running="x"):
    items = json.loads((CASES / "allocation/packed.json").read_text())["items"]
    last = {item["kind"]: item for item in items}
    flags = f"flags: {{plugin: {{sharedDevicesAllocationPolicy: {file}}}}}\n" if file else ""
    last["ConfigMap"]["data"] = {"p": sharing(8) + flags, "plain": sharing(8)}
    container = last["DaemonSet"]["spec"]["template"]["spec"]["containers"][0]
    container |= {"image": f"nvcr.io/nvidia/k8s-device-plugin:{version}"} | dict(plugin)
    last["ClusterPolicy"]["spec"]["devicePlugin"] |= dict(policy)
    items[0]["metadata"]["labels"] |= {LABEL: label} if label else {}
    for item in items[-2:]:
        item["spec"]["containers"][0]["image"] = running
    return [item for item in items if item["kind"] not in without]


def env(value):
    return {"env": [{"name": VARIABLE, "value": value}]}


@pytest.fixture
def inputs(tmp_path):
    return lambda **how: ("--objects", saved(tmp_path, *objects(**how)), "--dcgm", READINGS)


@pytest.mark.parametrize(
    ("how", "verdict"),
    [
        ({}, PACKED),
        ({"file": ""}, DISTRIBUTED),
        ({"label": "plain"}, DISTRIBUTED),
        ({"version": "v0.19.3"}, DISTRIBUTED),
        ({"version": "v1.0.0-ubi9"}, PACKED),
        ({"running": "k8s-device-plugin:v0.19.3"}, DISTRIBUTED),
        ({"file": "", "plugin": env("packed")}, PACKED),
        ({"plugin": env("distributed")}, DISTRIBUTED),
        ({"plugin": env("packed") | {"args": [FLAG, "distributed"]}}, DISTRIBUTED),
        ({"file": "", "plugin": {"args": [f"{FLAG}=distributed", f"{FLAG[1:]}=packed"]}}, PACKED),
        ({"file": "", "plugin": {"command": ["sh", "-c"], "args": [f"plugin {FLAG}='packed'"]}}, PACKED),
        (
            {"file": "", "plugin": {"command": ["sh", "-c"], "args": ["plugin", f"{FLAG}=packed"]}},
            DISTRIBUTED,
        ),
        ({"file": "", "policy": env("packed")}, PACKED),
        (
            {
                "file": "",
                "policy": {"args": [f"nvidia-device-plugin {FLAG}=packed"]},
                "without": ["DaemonSet"],
            },
            PACKED,
        ),
        ({"policy": {"version": "v0.17.0"}, "without": ["DaemonSet"]}, DISTRIBUTED),
        ({"plugin": env("packed"), "without": ["ConfigMap"]}, PACKED),
        ({"without": ["ConfigMap"]}, UNKNOWN),
        ({"without": ["ConfigMap"], "version": "v0.19.3"}, DISTRIBUTED),
        ({"without": ["DaemonSet", "ClusterPolicy"]}, UNKNOWN),
        ({"plugin": {"env": [{"name": VARIABLE, "valueFrom": {"configMapKeyRef": {}}}]}}, UNKNOWN),
        ({"plugin": {"args": [f"{FLAG}=$(POLICY)"]}}, UNKNOWN),
        ({"plugin": {"envFrom": [{"configMapRef": {"name": "settings"}}]}}, UNKNOWN),
    ],
)
def test_a_flag_beats_a_variable_which_beats_the_nodes_profile(inputs, how, verdict):
    said = invoke("drain", "b", "--dry-run", "--ignore-daemonsets", *inputs(**how)).stdout
    assert verdict in " ".join(said.split())


def test_advise_counts_only_what_fits_on_the_gpu_that_is_filled_first(inputs):
    def fits(**how):
        return answer("advise", *inputs(**how))["models"][0]["nodes"][0]["fits"]

    assert (fits(), fits(file="")) == (0, 3)
    assert any(UNKNOWN in note for note in answer("advise", *inputs(without=["ConfigMap"]))["notes"])


@pytest.mark.parametrize(
    ("how", "severity", "words"),
    [
        ({}, "info", "packed, by profile p"),
        ({"version": "v0.19.3"}, "warning", "needs v0.20.0"),
        ({"plugin": env("distributed")}, "warning", f"{VARIABLE} overrides"),
        ({"plugin": env("Packed")}, "error", "the plugin exits"),
    ],
)
def test_doctor_names_the_policy_and_where_it_is_set(inputs, how, severity, words):
    findings = answer("doctor", *inputs(**how))["findings"]
    first = next(finding for finding in findings if finding["check"] == "allocation-policy")
    assert (first["severity"], words in first["message"]) == (severity, True)


@pytest.mark.parametrize(
    ("how", "dcgm", "reads_config"),
    [({}, (str(READINGS),), True), ({}, (), False), ({"running": "plugin:v0.17.0"}, (str(READINGS),), False)],
)
async def test_the_config_is_read_only_if_the_policy_can_matter(tmp_path, how, dcgm, reads_config):
    async with build_monitor(Options(objects=str(saved(tmp_path, *objects(**how))), dcgm=dcgm)) as monitor:
        fleet, paths, real = await monitor.settled(), [], monitor.api.list
        monitor.api.list = lambda path, *rest: paths.append(path) or real(path, *rest)
        await read_plan_inputs(monitor.api, fleet, [])
    assert any("daemonsets" in path for path in paths) == reads_config
