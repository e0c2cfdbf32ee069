"""Where drain goes beyond kubectl, on the real control plane."""

import asyncio

import pytest
from msgspec import Raw

from gputop.actions.drain import Drain
from gputop.kube.errors import ApiError
from gputop.model.k8s.objects import Pod
from gputop.plan.drain import DrainOptions
from gputop.util.errors import GputopError
from tests.actions.rig import (
    QUICK,
    act,
    add_budget,
    add_nodes,
    cards_of,
    connected,
    cordoned,
    events,
    fill,
    is_eviction,
    ready_on,
    uids,
)
from tests.lab.processes import eventually, wait_for

OWNED = {"owner": ("ReplicaSet", "web")}


@pytest.fixture
def two(api_server):
    for node in ("one", "two"):
        api_server.add_node(node, labels={"pool": "gpu"})
        api_server.add_pod(f"on-{node}", node, **OWNED)
    return api_server


def names(cluster):
    return sorted(pod["metadata"]["name"] for pod in cluster.pods())


async def test_every_node_is_cordoned_before_the_first_eviction_and_each_write_creates_an_event(two):
    seen = []

    async def look(method, path, body):
        if is_eviction(path, body):
            pod = two.pod(path.split("/")[-2])
            seen.append(
                (
                    cordoned(two, "two"),
                    body["deleteOptions"]["preconditions"]["uid"] == pod["metadata"]["uid"],
                )
            )

    outcome = await act(two, Drain, DrainOptions(), [], "pool=gpu", before_write=look)
    assert (outcome.result.code, seen, names(two)) == (0, [(True, True)] * 2, [])
    assert [reason for reason, _ in events(two)] == ["Cordoned"] * 2 + ["Drained"] * 2 + ["Evicted"] * 2


async def test_if_a_cordon_fails_nothing_is_evicted_and_the_others_are_undone(two):
    async def refuse(method, path, body):
        if path.endswith("/nodes/two"):
            raise ApiError("A webhook said no.", status=403)

    outcome = await act(two, Drain, DrainOptions(), ["one", "two"], before_write=refuse)
    assert (outcome.result.code, names(two), cordoned(two, "one")) == (1, ["on-one", "on-two"], False)


async def test_a_missing_permission_refuses_before_anything_is_written(two):
    two.grant("ann", "get list watch create", "nodes pods pods/eviction")
    outcome = await act(two, Drain, DrainOptions(), ["one"], user="ann")
    assert "'patch' on 'nodes'" in outcome.preview.refusals[0]
    assert names(two) == ["on-one", "on-two"]


async def test_a_pod_that_comes_after_the_preview_goes_too(two):
    outcome = await act(
        two, Drain, DrainOptions(), ["one"], meanwhile=lambda: two.add_pod("late", "one", **OWNED)
    )
    assert (outcome.result.code, names(two)) == (0, ["on-two"])


async def test_a_blocker_that_comes_after_the_preview_leaves_all_as_it_was(two):
    outcome = await act(two, Drain, DrainOptions(), ["one"], meanwhile=lambda: two.add_pod("bare", "one"))
    assert (outcome.result.code, names(two), cordoned(two, "one")) == (1, ["bare", "on-one", "on-two"], False)


@pytest.mark.parametrize("reborn", [False, True])
@pytest.mark.parametrize("by_delete", [False, True])
async def test_a_pod_that_has_gone_is_done_and_its_namesake_is_left(two, reborn, by_delete):
    async def swap(method, path, body):
        if "/pods/" in path:
            two.request("DELETE", "/api/v1/namespaces/default/pods/on-one", {"gracePeriodSeconds": 0})
            if reborn:
                two.add_pod("on-one", "two", **OWNED)

    outcome = await act(two, Drain, DrainOptions(disable_eviction=by_delete), ["one"], before_write=swap)
    assert (outcome.result.code, names(two)) == (0, ["on-one"] * reborn + ["on-two"])


async def test_a_node_that_was_replaced_since_the_preview_is_left_alone(two):
    def replace():
        two.request("DELETE", "/api/v1/nodes/one")
        two.add_node("one")

    outcome = await act(two, Drain, DrainOptions(), ["one"], meanwhile=replace)
    assert (outcome.result.code, cordoned(two, "one"), names(two)) == (1, False, ["on-one", "on-two"])


async def test_a_server_dry_run_is_allowed_read_only_and_changes_nothing(two):
    outcome = await act(two, Drain, DrainOptions(), ["one"], how={"dry_run": "server"}, readonly=True)
    assert outcome.steps[-1].text == "drained (server dry run)"
    assert (cordoned(two, "one"), names(two), events(two)) == (False, ["on-one", "on-two"], [])


async def test_a_cancelled_drain_says_what_state_it_left(cluster):
    add_nodes(cluster, "one")
    for name, options in {"quick": {}, "slow": {"hold": True}, "kept": {"labels": {"app": "kept"}}}.items():
        cluster.add_pod(name, "one", **options)
    add_budget(cluster, "kept", {"app": "kept"}, allowed=0, minAvailable=1)
    async with connected(cluster) as monitor:
        drain, steps = Drain(monitor, DrainOptions(force=True), ["one"], timeouts=QUICK), []
        await drain.plan()
        running = asyncio.create_task(drain.execute(steps.append))
        await eventually(
            lambda: (
                "pod/quick evicted" in str(steps)
                and "blocked by a PDB" in str(steps)
                and len(uids(cluster)) == 1
            )
        )
        running.cancel()
        result = await running
    assert result.lines == (
        "Cancelled.",
        "Gone: default/quick.",
        "Terminating: default/slow.",
        "Not removed: default/kept.",
        "Still cordoned: one. To undo that: gputop uncordon one "
        f"--kubeconfig={cluster.kubeconfig} --context=lab",
    )


async def test_wait_idle_evicts_each_pod_in_its_own_time_and_the_rest_last(cluster):
    add_nodes(cluster, "src", "dst")
    fill(cluster, {"src": [100, 100, 100]})
    cluster.add_pod("helper", "src", gpus=0, **OWNED)

    def apps():
        return sorted(pod["metadata"]["name"][:6] for pod in ready_on(cluster, "src"))

    with cards_of(cluster) as cards:
        cards.uses = {"src-1": {"quiet_seconds": 30}, "src-2": {"quiet_seconds": 900, "streaming": None}}
        late = await act(
            cluster, Drain, DrainOptions(wait_idle=True, idle_for=60, timeout=1), ["src"], **cards.exporters
        )
        assert (late.result.code, cordoned(cluster, "src"), len(apps())) == (1, True, 4)
        cards.uses["src-0"] = {"quiet_seconds": 61}
        options = DrainOptions(wait_idle=True, idle_for=60)
        running = asyncio.create_task(act(cluster, Drain, options, ["src"], **cards.exporters))
        await eventually(lambda: len(apps()) < 4)
        assert apps() == ["helper", "src-1-", "src-2-"]
        cards.uses["src-1"] = {"quiet_seconds": 61}
        cluster.request("DELETE", "/api/v1/namespaces/default/pods?labelSelector=app=src-2")
        assert ((await running).result.code, apps()) == (0, [])


async def test_wait_idle_reads_the_node_again_before_it_evicts(cluster, monkeypatch):
    monkeypatch.setenv("GPUTOP_INTERVAL", "60")
    add_nodes(cluster, "src", "dst")
    fill(cluster, {"src": [100]})

    async def the_user_comes_back(*_):
        cards.uses["src-0"] = {"quiet_seconds": 0}

    with cards_of(cluster) as cards:
        cards.uses = {"src-0": {"quiet_seconds": 900}}
        options = DrainOptions(wait_idle=True, idle_for=60, timeout=1)
        ran = await act(cluster, Drain, options, ["src"], before_write=the_user_comes_back, **cards.exporters)
    assert (ran.result.code, len(ready_on(cluster, "src"))) == (1, 1)


@pytest.mark.parametrize("kind", ["deployment", "statefulset"])
async def test_wait_ready_ends_only_when_the_replacements_are_ready(cluster, kind):
    add_nodes(cluster, "src", "dst")
    fill(cluster, {"src": [1, 1]}, kind=kind, together=True, ready=False)
    running = asyncio.create_task(act(cluster, Drain, DrainOptions(wait_ready=True), ["src"]))
    await eventually(lambda: len(ready_on(cluster, "dst")) == 2)
    for pod in ready_on(cluster, "dst"):
        assert not (await asyncio.wait([running], timeout=0.3))[0]
        cluster.annotate_pod(pod["metadata"]["name"], {"lab/ready": None})
    assert (await running).result.code == 0


async def test_the_verdicts_come_true(cluster):
    add_nodes(cluster, "src")
    cluster.add_deployment("web", 2)
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}}
    spec = {"backoffLimit": 0, "template": template}
    job = cluster.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": spec})
    wait_for(lambda: len(ready_on(cluster, "src")) == 3)
    add_nodes(cluster, "dst", gpus=1)
    assert (await act(cluster, Drain, DrainOptions(wait_ready=True), ["src"])).preview.refusals
    assert not cordoned(cluster, "src")
    outcome = await act(cluster, Drain, DrainOptions(), ["src"])
    assert (
        outcome.preview.summary
        == "Not safe. 3 pods to remove: 1 cannot be predicted, 1 will be Pending, 1 will fail a Job."
    )
    wait_for(lambda: sorted(pod["status"]["phase"] for pod in cluster.pods()) == ["Pending", "Running"])
    wait_for(lambda: "BackoffLimitExceeded" in str(cluster.request("GET", cluster.path_of(job))["status"]))


async def test_a_local_volume_keeps_its_pod_pending(cluster):
    add_nodes(cluster, "src", "dst")
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["src"]}]}
    modes, size = {"accessModes": ["ReadWriteOnce"]}, {"storage": "1Gi"}
    local = {
        "capacity": size,
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    named = {"apiVersion": "v1", "metadata": {"name": "data"}}
    cluster.apply(named | {"kind": "PersistentVolume", "spec": modes | local})
    cluster.apply(
        named | {"kind": "PersistentVolumeClaim", "spec": modes | {"resources": {"requests": size}}}
    )
    cluster.add_statefulset(
        "db", spec={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
    )
    outcome = await act(cluster, Drain, DrainOptions(), ["src"])
    assert "will be Pending (dst: cannot reach volume data" in outcome.preview.tables[0].rows[0].cells[1]
    wait_for(lambda: "Unschedulable" in str(cluster.pod("db-0")))


async def test_a_pod_that_cannot_be_read_stops_the_drain_of_its_node_and_is_a_warning_elsewhere(two):
    async with connected(two) as monitor:
        decode = monitor.api.decode_item

        def garbling(path, raw, kind):
            garbled = kind is Pod and b'"on-one"' in bytes(raw)
            return decode(path, Raw(b'{"metadata": {}, "spec": 1}') if garbled else raw, kind)

        monitor.api.decode_item = garbling
        with pytest.raises(GputopError, match=r"spec\.nodeName=one cannot be read"):
            await Drain(monitor, DrainOptions(), ["one"]).plan()
        preview = await Drain(monitor, DrainOptions(), ["two"]).plan()
    assert "Some pods cannot be read, and the plan does not count them." in preview.warnings
    assert not cordoned(two, "one")
