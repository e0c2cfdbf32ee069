"""What `apply` plans and refuses, on the demo's fleet with changes to its objects."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from gputop.actions.apply import build_apply
from gputop.actions.context import Timeouts
from gputop.actions.registry import Request
from gputop.actions.roll import build_roll
from gputop.cli.main import gputop
from gputop.demo.feed import demo_monitor
from gputop.model.settings import Settings
from gputop.pools.current import pool_statuses
from gputop.util.patches import merge_patch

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
