"""`apply` on the real control plane."""

import json
import os
import signal

import pytest

from tests.actions.rig import cordoned, events, set_taints
from tests.lab.controlplane import GPU, is_ready
from tests.lab.gateway import Gateway
from tests.lab.plugin_nodes import CONFIG_MAP, GPU_TOLERATION, LABEL, NAMESPACE, POLICY, profile
from tests.lab.processes import wait_for
from tests.pools.rig import assert_in_service, offers, profile_label, sessions, sliced, versions

OWNED = {"owner": ("ReplicaSet", "web")}
MACHINE_API = "machine.openshift.io/v1beta1"
ARGO = {"annotations": {"argocd.argoproj.io/tracking-id": "gpus:/ConfigMap:gpu-operator/gpu-sharing"}}


def patch_node(cluster, name, **meta):
    cluster.request("PATCH", f"/api/v1/nodes/{name}", {"metadata": meta})


def own_state(cluster, names):
    nodes = {name: cluster.node(name) for name in names}
    return {name: (node["metadata"]["labels"], node["spec"].get("taints")) for name, node in nodes.items()}


def test_first_set_up_and_its_rollback(cluster, terminal_for):
    terminal = terminal_for("a", "b", replicas=1, labels={"old": "yes"})
    set_taints(cluster, "a", [{"key": "theirs", "effect": "PreferNoSchedule"}])
    cluster.add_pod("whole", "a", **OWNED)
    terminal.nodes.settle()
    before, policy = own_state(cluster, "ab"), cluster.request("GET", POLICY)["spec"]
    file = terminal.write(sharing=sliced(4), labels={"gpu": True, "old": None}, taints=["team=vdi:NoExecute"])

    unchanged = versions(cluster)
    rehearsal = terminal.run("apply", file, "--dry-run=server")
    assert "+     - key: team" in rehearsal.out
    assert "1 pod must leave" in rehearsal.out
    assert versions(cluster) == unchanged

    plugin_pods = cluster.pods(namespace=NAMESPACE)
    terminal.run("apply", file, "--yes")
    spec = cluster.request("GET", POLICY)["spec"]
    assert spec["devicePlugin"]["config"] == {"name": "gpu-sharing", "default": "unshared"}
    tolerated = {"key": "team", "operator": "Exists", "effect": "NoExecute"}
    assert spec["daemonsets"]["tolerations"] == [GPU_TOLERATION, tolerated]
    assert all(tolerated in pod["spec"]["tolerations"] for pod in cluster.pods(namespace=NAMESPACE))
    assert plugin_pods != cluster.pods(namespace=NAMESPACE)
    assert offers(cluster) == {"a": 8, "b": 8}
    labels, taints = own_state(cluster, "a")["a"]
    assert (labels["gpu"], "old" in labels) == ("true", False)
    assert [taint["key"] for taint in taints] == ["theirs", "team"]
    assert cluster.pod("whole") is None
    assert ("Applied", "a") in events(cluster)

    terminal.run("apply", "--rollback", "--yes")
    terminal.nodes.settle()
    assert own_state(cluster, "ab") == before
    assert offers(cluster) == {"a": 2, "b": 2}
    restored = cluster.request("GET", POLICY)["spec"]
    assert not restored["devicePlugin"].get("config")
    assert not restored.get("daemonsets")
    assert policy == {"devicePlugin": {}}
    assert cluster.request("GET", CONFIG_MAP, check=False)["code"] == 404
    assert "nothing to roll back" in terminal.run("apply", "--rollback", "--yes").out
    assert_in_service(terminal.nodes)


def test_a_failed_node_stops_it_and_rollback_undoes_only_that_apply(cluster, terminal_for):
    terminal = terminal_for("a", "b", "c")
    terminal.run("apply", terminal.write(sharing=sliced(6)), "--yes", "--max-unavailable=100%")
    assert terminal.nodes.most_cordoned > 1

    terminal.nodes.deaf.add("b")
    file = terminal.write(sharing=sliced(8), labels={"tier": "gold"})
    failed = terminal.run("apply", file, "--yes", "--node-timeout=1s", code=1)
    assert "node/b not finished: after 1 s, its capacity of nvidia.com/gpu is 12, not 16" in failed.err
    assert "Still cordoned: b." in failed.err
    assert f"To undo it: gputop apply -f {terminal.folder}/pools.yaml --rollback --kubeconfig" in failed.err
    assert offers(cluster) == {"a": 16, "b": 12, "c": 12}
    assert [cordoned(cluster, name) for name in "abc"] == [False, True, False]
    (pool,) = terminal.json("pools")["pools"]
    assert pool["progress"] == {"action": "apply", "done": 1, "total": 3}
    assert [bool(node["drift"]) for node in pool["nodes"]] == [False, True, True]

    patch_node(cluster, "a", labels={"tier": "by-hand"})
    undone = terminal.run("apply", file, "--rollback", "--yes")
    assert "someone has changed the label tier since" in undone.err
    assert offers(cluster) == dict.fromkeys("abc", 12)
    assert [cluster.node(name)["metadata"]["labels"].get("tier") for name in "abc"] == ["by-hand", None, None]
    assert cluster.request("GET", CONFIG_MAP)["data"].keys() == {"time-slicing-4", "time-slicing-6"}
    assert "nothing to roll back" in terminal.run("apply", "--rollback", "--yes").out
    assert_in_service(terminal.nodes)


def test_it_prints_what_argo_cd_must_change_and_goes_on_once_that_has_arrived(cluster, terminal_for):
    terminal = terminal_for("a", "b", discovery=False)
    cluster.request("PATCH", CONFIG_MAP, {"metadata": ARGO})
    file, before = terminal.write(sharing=sliced(8)), versions(cluster)
    waiting = terminal.run("apply", file, "--yes", code=3)
    assert "make this change in Argo CD Application gpus" in waiting.out
    assert "+   time-slicing-8: |" in waiting.out
    assert versions(cluster) == before

    process = terminal.start("apply", file, "--yes", "--wait=1m")
    wait_for(lambda: "Waiting up to" in (terminal.folder / "stderr").read_text())
    synced = cluster.request("PATCH", CONFIG_MAP, {"data": {"eight": profile(8)}})
    assert terminal.finish(process).code == 0
    assert cluster.request("GET", CONFIG_MAP) == synced
    assert (profile_label(cluster, "a"), offers(cluster)) == ("eight", {"a": 16, "b": 16})
    assert_in_service(terminal.nodes)


def test_it_leaves_alone_what_others_are_changing(cluster, terminal_for):
    terminal = terminal_for("a", "b", "c", "d")
    patch_node(cluster, "a", labels={"nvidia.com/mig.config.state": "pending"})
    cluster.request("PATCH", "/api/v1/nodes/b", {"spec": {"unschedulable": True}})
    file = terminal.write(sharing=sliced(8))
    process = terminal.start("apply", file, "--yes", "-o", "json")
    wait_for(lambda: "time-slicing-8" in cluster.request("GET", CONFIG_MAP)["data"])
    patch_node(cluster, "d", labels={"nvidia.com/gpu-driver-upgrade-state": "cordon-required"})
    report = json.loads(terminal.finish(process).out)
    planned = {step["target"]["name"]: step["reason"] for step in report["plan"]["steps"]}
    results = {
        step["target"]["name"]: step["reason"]
        for step in report["result"]["steps"]
        if step["operation"] == "apply"
    }
    assert planned["a"] == "driver_changing"
    assert results == {"b": "applied", "c": "applied", "d": "node_busy"}
    assert offers(cluster) == {"a": 8, "b": 16, "c": 16, "d": 8}
    assert [cordoned(cluster, name) for name in "abcd"] == [False, True, False, False]


def test_drains_flags_decide_about_stranded_pods(cluster, terminal_for):
    terminal = terminal_for("a")
    cluster.add_pod("low", "a", annotations={"lab/slice": "0"})
    cluster.add_pod("high", "a", annotations={"lab/slice": "3"})
    cluster.add_pod("no-gpu", "a", gpus=0)
    terminal.nodes.settle()
    file, before = terminal.write(sharing=sliced(2)), versions(cluster)
    refused = terminal.run("apply", file, "--yes", code=1)
    assert "default/high: has no controller" in refused.err
    assert "default/low" not in refused.err
    blind = terminal.run("apply", file, "--dry-run", "--force", feed=False)
    assert "2 pods must leave (no reading tells which slice it holds)" in blind.out
    assert (
        "--max-evictions=0"
        in terminal.run("apply", file, "--yes", "--force", "--max-evictions=0", code=1).err
    )
    assert versions(cluster) == before

    process = terminal.start("apply", file, "--yes", "--force", "--wait-idle")
    wait_for(lambda: "it is in use" in (terminal.folder / "stdout").read_text())
    assert (is_ready(cluster.pod("high")), profile_label(cluster, "a")) == (True, None)
    cluster.annotate_pod("high", {"lab/idle": "true"})
    assert terminal.finish(process).code == 0
    assert {pod["metadata"]["name"] for pod in sessions(cluster).values()} == {"low", "no-gpu"}
    assert_in_service(terminal.nodes)


def test_machine_sets_give_new_nodes_the_same(cluster, terminal_for, request):
    terminal = terminal_for("a", "b")
    for kind in ("MachineSet", "Machine"):
        cluster.add_crd("machine.openshift.io", kind, f"{kind.lower()}s", version="v1beta1")

    def add(kind, name, spec, **meta):
        meta |= {"name": name, "namespace": "openshift-machine-api"}
        path = cluster.path_of(
            cluster.apply({"apiVersion": MACHINE_API, "kind": kind, "metadata": meta, "spec": spec})
        )
        request.addfinalizer(lambda: cluster.request("DELETE", path))
        return lambda: cluster.request("GET", path)["spec"]

    theirs = {"key": "spot", "effect": "PreferNoSchedule"}
    template = {"replicas": 2, "template": {"spec": {"providerSpec": {"type": "g4dn"}, "taints": [theirs]}}}
    running = add("MachineSet", "gpu", template)
    empty = add("MachineSet", "zero", {"template": {"spec": {"metadata": {"labels": {"pool": "vdi"}}}}})
    cpu = add("MachineSet", "cpu", {"template": {"spec": {}}})
    machines = {}
    for name in "ab":
        in_set = {"machine.openshift.io/cluster-api-machineset": "gpu"}
        machines[name] = add("Machine", name, {"metadata": {"labels": {"tier": "old"}}}, labels=in_set)
        patch_node(
            cluster,
            name,
            annotations={"machine.openshift.io/machine": f"openshift-machine-api/{name}"},
            labels={"tier": "old"},
        )

    taint = {"key": GPU, "value": "true", "effect": "NoSchedule"}
    file = terminal.write(sharing=sliced(8), labels={"tier": "new"}, taints=[taint])
    terminal.run("apply", file, "--yes")
    labels = {"tier": "new", LABEL: "time-slicing-8"}
    born = {"providerSpec": {"type": "g4dn"}, "taints": [theirs, taint], "metadata": {"labels": labels}}
    assert running() == {"replicas": 2, "template": {"spec": born}}
    assert empty()["template"]["spec"] == {
        "metadata": {"labels": labels | {"pool": "vdi"}},
        "taints": [taint],
    }
    assert cpu() == {"template": {"spec": {}}}
    assert machines["a"]() == {"metadata": {"labels": {"tier": "new"}}}
    terminal.run("apply", file, "--check")

    terminal.run("apply", file, "--rollback", "--yes")
    assert running()["template"]["spec"] == template["template"]["spec"] | {"metadata": {"labels": {}}}
    assert machines["a"]() == {"metadata": {"labels": {"tier": "old"}}}
    assert cluster.request("GET", CONFIG_MAP)["data"].keys() == {"time-slicing-4"}
    assert_in_service(terminal.nodes)


@pytest.mark.parametrize("missing", ["patch on configmaps", "list on clusterpolicies"])
def test_a_missing_permission_is_named_before_any_write(cluster, terminal_for, missing):
    terminal = terminal_for("a")
    cluster.grant("ann", "get list watch patch create", "nodes pods events")
    cluster.grant("ann", "get list", "configmaps")
    cluster.grant("ann", "list", "daemonsets", group="apps")
    cluster.grant("ann", "get create update", "leases", group="coordination.k8s.io")
    if "configmaps" in missing:
        cluster.grant("ann", "list", "clusterpolicies", group="nvidia.com")
    terminal.kubeconfig, before = cluster.kubeconfig_for("ann"), versions(cluster)
    refused = terminal.run("apply", terminal.write(sharing=sliced(8)), "--yes", code=1)
    assert "'{}' on '{}".format(*missing.split(" on ")) in refused.err
    assert versions(cluster) == before


def test_a_signal_during_a_write_waits_for_its_answer(cluster, terminal_for, tmp_path):
    terminal = terminal_for("a")

    def signalled(request, forward):
        os.kill(process.pid, signal.SIGTERM)
        wait_for(lambda: "is stopping" in (tmp_path / "stderr").read_text())
        return forward()

    with Gateway(cluster, tmp_path) as gateway:
        gateway.inject(
            signalled, when=lambda request: (request.method, request.path) == ("PATCH", CONFIG_MAP)
        )
        terminal.kubeconfig = gateway.kubeconfig
        process = terminal.start("apply", terminal.write(sharing=sliced(8)), "--yes", "-o", "json")
        steps = json.loads(terminal.finish(process).out)["result"]["steps"]
    assert [step["reason"] for step in steps] == ["configured", "not_started"]


def test_a_failed_node_is_not_forgotten(cluster, terminal_for):
    terminal = terminal_for("a", "b")
    terminal.nodes.deaf.add("a")
    failing = ("apply", terminal.write(sharing=sliced(8)), "--yes", "--node-timeout=0.3s")
    terminal.run(*failing, code=1)

    def set_ready(status):
        cluster.request(
            "PATCH",
            "/api/v1/nodes/a/status",
            {"status": {"conditions": [{"type": "Ready", "status": status}]}},
        )

    set_ready("False")
    assert "uses up --max-unavailable" in terminal.run(*failing, code=3).out
    set_ready("True")
    terminal.write(labels={"tier": "gold"})
    assert "is 8, not 16" in terminal.run(*failing, code=1).err
    terminal.run("roll", "a", "--run=true", "--yes")
    assert [cordoned(cluster, name) for name in "ab"] == [True, False]

    terminal.nodes.deaf.clear()
    terminal.run("apply", terminal.write(sharing=sliced(8)), "--yes")
    assert_in_service(terminal.nodes)


def test_a_rollback_is_of_one_apply_and_of_the_pools_that_are_named(cluster, terminal_for):
    terminal = terminal_for("a", "b", "c")
    one = {"name": "one", "nodes": ["a", "b"], "labels": {"tier": "gold"}}
    file = terminal.write(one, {"name": "two", "nodes": ["c"], "labels": {"tier": "iron"}})

    def tiers():
        return [cluster.node(name)["metadata"]["labels"].get("tier") for name in "abc"]

    terminal.run("apply", file, "--yes")
    terminal.run("apply", "--pool=two", "--rollback", "--yes")
    assert tiers() == ["gold", "gold", None]

    patch_node(cluster, "a", labels={"tier": None}, annotations={"gputop.io/apply": None})
    assert not any(pool["progress"] for pool in terminal.json("pools")["pools"])
    terminal.run("apply", terminal.write(one), "--yes")
    terminal.run("apply", "--rollback", "--yes")
    assert tiers() == [None, "gold", None]


def test_a_rollback_before_any_reload_ends_no_mps_session(cluster, terminal_for):
    terminal = terminal_for("a")
    terminal.run("apply", terminal.write(sharing={"method": "mps", "replicas": 3}), "--yes")
    cluster.add_pod("client", "a", **OWNED)
    file = terminal.write(sharing={"method": "mps", "replicas": 6})
    terminal.kill_when(lambda: cordoned(cluster, "a"), "apply", file, "--yes", "--wait-idle")
    assert "1 session survives" in terminal.run("apply", "--rollback", "--yes").out
    assert is_ready(cluster.pod("client"))
    assert_in_service(terminal.nodes)


def test_taints_evict_what_they_would_delete_and_need_no_toleration_without_a_gpu(cluster, terminal_for):
    terminal = terminal_for("a")
    cluster.add_node("cpu", gpus=0)
    for name, seconds in (("for-good", {}), ("for-a-while", {"tolerationSeconds": 600})):
        toleration = {"key": "team", "operator": "Exists", "effect": "NoExecute"} | seconds
        cluster.add_pod(name, "cpu", gpus=0, spec={"tolerations": [toleration]}, **OWNED)
    terminal.run(
        "apply", terminal.write({"name": "p", "nodes": ["cpu"], "taints": ["team:NoExecute"]}), "--yes"
    )
    assert [pod["metadata"]["name"] for pod in sessions(cluster).values()] == ["for-good"]
    assert "daemonsets" not in cluster.request("GET", POLICY)["spec"]
