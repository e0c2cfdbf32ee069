"""What `apply` plans and refuses, on the demo's fleet with changes to its objects."""

import asyncio
import json
from contextlib import asynccontextmanager
from unittest import mock

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from gputop.actions.apply import build_apply
from gputop.actions.context import Timeouts
from gputop.actions.registry import Request
from gputop.actions.roll import build_roll
from gputop.cli.main import gputop
from gputop.demo.feed import demo_monitor
from gputop.deviceplugin.profile import load_profile
from gputop.model.settings import Settings
from gputop.pools.current import pool_statuses
from gputop.pools.gpu_setup import read_gpu_setup
from gputop.pools.reload import offer_now
from gputop.util.patches import merge_patch
from tests.cases import fleet_of
from tests.lab.plugin_nodes import profile

VDI = "{name: vdi, selector: pool=vdi, sharing: {method: time-slicing, replicas: 12}}"
TAINTED = "{name: vdi, selector: pool=vdi, taints: ['team:NoSchedule']}"
HELM = {
    "annotations": {"meta.helm.sh/release-name": "op"},
    "labels": {"helm.sh/chart": "gpu-operator-v25.3.0"},
}


@asynccontextmanager
async def demo(*edits):
    """Each edit is a kind, a name and a merge patch. A patch of None removes the object."""
    monitor = demo_monitor(Settings(interval=0.5))
    cluster = monitor.feeds[0].simulation.cluster
    for kind, name, patch in edits:
        (found,) = (each for each in cluster.objects(kind) if each["metadata"]["name"] == name)
        cluster.put(merge_patch(found, patch)) if patch else cluster.remove(found)
    async with monitor:
        yield monitor


@pytest.fixture
def preview(tmp_path):
    async def plan(pools, *edits):
        (path := tmp_path / "pools.yaml").write_text(f"version: 1\npools: [{pools}]")
        async with demo(*edits) as monitor:
            return await build_apply(monitor, Request(flags={"filename": str(path)})).plan()

    return plan


def sharing(pool, how):
    return f"{{name: p, selector: pool={pool}, sharing: {{{how}}}}}"


@pytest.mark.parametrize(
    ("pools", "edits", "cause"),
    [
        (f"{VDI}, {{name: b, nodes: [desk-01]}}", (), "claim desk-01. A node can be in only one pool"),
        ("{name: a, nodes: [desk-01], labels: {x: y}}, {name: b, selector: x=y}", (), "claim desk-01."),
        (sharing("vdi", "method: mps, replicas: 49"), (), "MPS serves at most 48"),
        (sharing("single", "method: mps, replicas: 2"), (), "refuses MPS on MIG"),
        (sharing("mixed", "method: time-slicing, replicas: 2"), (), "names of their own"),
        (sharing("hami", "method: time-slicing, replicas: 2"), (), "HAMi shares the GPUs"),
        (
            sharing("vdi", "method: mps, replicas: 4"),
            [("ClusterPolicy", "cluster-policy", {"spec": {"mig": {"strategy": "mixed"}}})],
            "the plugin would not take the new profile",
        ),
        (sharing("kai", "method: time-slicing, replicas: 2"), (), "would be stranded, and cannot be evicted"),
        (sharing("vid", "method: none"), (), "No node is in any pool"),
        (TAINTED, (), "would end or strand the sessions on infer-mps"),
    ],
)
async def test_refusals(preview, pools, edits, cause):
    assert cause in " ".join((await preview(pools, *edits)).refusals)


@pytest.mark.parametrize(
    ("meta", "place", "first_line"),
    [
        (HELM, "the values of Helm release op", "+ devicePlugin:"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "gpus"}}, "Flux Kustomization gpus", "+ data:"),
        ({"managedFields": [{"manager": "argocd-controller"}]}, "the source of Argo CD", "+ data:"),
    ],
)
async def test_an_owned_config_map_is_not_written(preview, meta, place, first_line):
    shown = await preview(VDI, ("ConfigMap", "gpu-sharing", {"metadata": meta}))
    assert (shown.writes, shown.code) == (False, 3)
    assert shown.diff[:2] == [
        f"ConfigMap gpu-operator/gpu-sharing: not written; make this change in {place}",
        first_line,
    ]


async def test_no_taint_comes_before_an_owned_policy_tolerates_it(preview):
    driver = {"spec": {"driver": {"upgradePolicy": {"autoUpgrade": True}}}}
    shown = await preview(TAINTED, ("ClusterPolicy", "cluster-policy", {"metadata": HELM} | driver))
    assert (shown.writes, shown.refusals) == (False, ())
    assert shown.diff[1:4] == ["+ daemonsets:", "+   tolerations:", "+   - key: nvidia.com/gpu"]
    assert {why.code for why in shown.warnings} >= {"starts_upgrade", "restart_ends_sessions", "untolerated"}


def by_the_chart(profiles):
    """The edits that make the install one of NVIDIA's chart, with these profiles or with no config."""
    fallbacks = [{"name": "FALLBACK_STRATEGIES", "value": "named,single"}]
    manager = {"name": "sidecar", "command": ["config-manager"], "env": fallbacks}
    pod = {
        "containers": [{"name": "nvidia-device-plugin-ctr"}, *([manager] if profiles else [])],
        "volumes": [{"name": "configs", "configMap": {"name": "gpu-sharing"}}] if profiles else [],
    }
    meta = {"ownerReferences": None, "labels": {"helm.sh/chart": "nvidia-device-plugin-0.17.0"}}
    meta |= {"annotations": {"meta.helm.sh/release-name": "nvdp"}}
    return [
        ("ClusterPolicy", "cluster-policy", None),
        (
            "DaemonSet",
            "nvidia-device-plugin-daemonset",
            {"metadata": meta, "spec": {"template": {"spec": pod}}},
        ),
        ("ConfigMap", "gpu-sharing", {"data": None} if profiles else None),
        *([("ConfigMap", "gpu-sharing", {"data": profiles})] if profiles else []),
    ]


async def test_the_charts_only_profile_is_made_the_default_before_a_second_is_added(preview):
    shown = await preview(
        sharing("train", "method: time-slicing, replicas: 2"), *by_the_chart({"only": "version: v1"})
    )
    assert (shown.writes, shown.code) == (False, 3)
    assert "ConfigMap gpu-operator/gpu-sharing: not written yet; another change must come first" in shown.diff
    assert "make this change in the values of Helm release nvdp\n+ config:\n+   default: only\n" in "\n".join(
        shown.diff
    )


async def test_a_chart_without_a_config_gets_a_config_map_and_the_values_for_it(preview):
    shown = await preview(sharing("train", "method: time-slicing, replicas: 2"), *by_the_chart(None))
    assert (shown.diff[0], shown.code) == ("ConfigMap gpu-operator/gpu-sharing: will be created", 3)
    assert "+ config:\n+   name: gpu-sharing\n+   default: unshared\n" in "\n".join(shown.diff)
    assert all("left alone" in row.cells[-1] for row in shown.tables[0].rows)


async def test_a_node_with_unhealthy_slices_is_left_alone(preview):
    shown = await preview(sharing("batch", "method: time-slicing, replicas: 6"))
    assert [row.cells[-1][:24] for row in shown.tables[0].rows] == [
        "left alone: it has unhea",
        "2 sessions survive",
    ]


async def test_expected_gpus_tell_the_replicas_of_a_node_that_does_not():
    unlabelled = (
        "Node",
        "desk-01",
        {"metadata": {"labels": dict.fromkeys(("nvidia.com/gpu.count", "nvidia.com/gpu.replicas"))}},
    )
    async with demo(unlabelled) as monitor:
        view = replace((await monitor.settled()).by_name["desk-01"], snapshot=None)
    edited = load_profile(profile(4), "")
    assert [offer_now(view, edited, gpus).replicas for gpus in (None, 2)] == [4, 8]


async def test_a_profile_that_was_edited_in_place_gets_a_new_key(preview):
    edited = "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 12}]}}"
    shown = await preview(VDI, ("ConfigMap", "gpu-sharing", {"data": {"time-slicing-8": edited}}))
    assert "+ label nvidia.com/device-plugin.config=time-slicing-12" in shown.diff
    assert shown.summary.endswith("No session ends.")


async def test_what_the_file_does_not_name_stays(preview):
    shown = await preview(sharing("spark", "method: time-slicing, replicas: 6"))
    assert "+ time-slicing × 6, renamed" in shown.diff


async def test_a_selector_on_the_product_holds_with_and_without_sharing(preview):
    shown = await preview("{name: p, selector: nvidia.com/gpu.product=NVIDIA-A10, labels: {a: b}}")
    assert shown.diff[0] == "Nodes desk-01, desk-02, desk-03"


async def test_a_plugin_without_a_config_manager_gets_only_labels_and_taints(preview):
    plain = ("DaemonSet", "nvidia-device-plugin-daemonset", {"metadata": {"ownerReferences": None}})
    shown = await preview(VDI[:-1] + ", labels: {a: b}}", ("ClusterPolicy", "cluster-policy", None), plain)
    assert (shown.diff[1:], shown.code) == (["+ label a=b"], 3)
    assert "has no config manager" in shown.warnings[0]


@pytest.mark.parametrize(("words", "code"), [(("pools", "-o", "yaml"), 0), (("advise", "-o", "pools"), 1)])
def test_the_files_that_gputop_writes_are_accepted(tmp_path, words, code):
    def run(*words):
        return CliRunner().invoke(gputop, ["--demo", *words], standalone_mode=False, catch_exceptions=False)

    (path := tmp_path / "pools.yaml").write_text(run(*words).stdout)
    assert path.read_text().startswith("# DEMO")
    assert run("apply", "-f", str(path), "--check").return_value == code


async def test_a_pool_is_not_free_of_drift_while_a_nodes_replicas_are_unknown(tmp_path):
    async with demo() as monitor:
        request = Request(flags={"pool": "stream", "replicas": 10, "max_unavailable": "2"})
        action = build_apply(monitor, request, timeouts=Timeouts(poll=0.02))
        await action.plan()
        assert (await action.execute(lambda step: None)).code == 0
        nodes = monitor.feeds[0].simulation.cluster.objects("Node")
    nodes = [node for node in nodes if node["metadata"]["name"].startswith("stream-")]

    async def drifted():
        (path := tmp_path / "nodes.json").write_text(json.dumps({"kind": "List", "items": nodes}))
        (pool,) = pool_statuses(await fleet_of(objects=str(path)))
        return pool.drifted

    assert await drifted() == 0
    discovery = dict.fromkeys(("nvidia.com/gpu.count", "nvidia.com/gpu.replicas"))
    nodes[0] = merge_patch(nodes[0], {"metadata": {"labels": discovery}})
    assert await drifted() is None


async def test_apply_rollback_and_roll_work_on_the_demo(tmp_path):
    async def run(build, *names, **flags):
        action = build(monitor, Request(names, flags=flags), timeouts=Timeouts(poll=0.02))
        await action.plan()
        assert (await action.execute(lambda step: None)).code == 0
        await asyncio.sleep(0)
        return [gpu.replicas for gpu in (await monitor.refresh()).by_name["stream-02"].gpus]

    async with demo() as monitor:
        assert await run(build_apply, pool="stream", replicas=10, max_unavailable="2") == [10]
        (pool,) = (pool for pool in pool_statuses(monitor.fleet()) if pool.name == "stream")
        assert (pool.slices, pool.drifted, pool.progress) == (20, 0, None)
        assert await run(build_apply, rollback=True, max_unavailable="2") == [8]
        await run(build_roll, "stream-02", run=f"touch {tmp_path}/ran", reboot=True)
    assert not (tmp_path / "ran").exists()


async def test_the_policy_and_the_config_map_are_read_once():
    async with demo_monitor(Settings()) as monitor:
        fleet, api = await monitor.settled(), monitor.api
        with (
            mock.patch.object(api, "get", wraps=api.get) as get,
            mock.patch.object(api, "list", wraps=api.list) as read,
        ):
            config = await read_gpu_setup(api, fleet)
    paths = [call.args[0] for call in (*get.call_args_list, *read.call_args_list)]
    assert (config.policy.kind, len(config.config_maps), len(paths)) == ("ClusterPolicy", 1, len(set(paths)))


async def test_kubectls_copy_of_a_config_map_is_not_passed_on():
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}", "team": "a"}
    async with demo() as monitor:
        (found,) = (await read_gpu_setup(monitor.api, await monitor.settled())).config_maps.values()
    async with demo(("ConfigMap", found.name, {"metadata": {"annotations": annotations}})) as monitor:
        (install,) = (await read_gpu_setup(monitor.api, await monitor.settled())).installs
    assert install.map_metadata["annotations"] == {"team": "a"}
