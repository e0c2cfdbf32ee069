"""What `gputop install` chooses for clusters of each kind, read from the values that -o yaml prints."""

import pytest
import yaml

from tests.advice.objects import (
    GPU,
    bare_node,
    dcgm_exporter,
    node,
    plain_plugin,
    plugin_pod,
    policy,
    saved,
    thing,
    with_pod_spec,
)
from tests.lab.in_process import run_here

IMAGE = "registry.example.com:5000/gpu/exporter:1.2"
SLICES = {GPU: "4"}


class Chosen:
    def __init__(self, done):
        assert done.returncode == 0, done.stderr
        self.values, self.warnings = yaml.safe_load(done.stdout), done.stderr
        self.node = self.values["node"]
        self.reasons = " ".join(line.lstrip("# ") for line in done.stdout.splitlines() if line[0] == "#")


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # Printing the values needs no Helm.

    def run(*objects, own=None, flags=()):
        (tmp_path / "own.yaml").write_text(yaml.safe_dump(own or {}))
        common = ["--image", IMAGE, "-o", "yaml", "-f", tmp_path / "own.yaml", *flags]
        return Chosen(run_here("gputop", "install", "--objects", saved(tmp_path, *objects), *common))

    return run


def runtime_class(name):
    return thing("node.k8s.io/v1", "RuntimeClass", name, handler=name)


def with_kubelet(version):
    raw = node("a")
    raw["status"]["nodeInfo"] = {"kubeletVersion": version}
    return raw


def nri_policy(**more):
    raw = policy()
    raw["spec"] |= {"cdi": {"nriPluginEnabled": True}} | more
    return raw


def prometheus(name="main", namespace="monitoring", **spec):
    kinds = ("podMonitor", "rule")
    everything = {f"{kind}{part}Selector": {} for kind in kinds for part in ("", "Namespace")}
    spec = {key: value for key, value in (everything | spec).items() if value is not None}
    return thing("monitoring.coreos.com/v1", "Prometheus", name, namespace, spec=spec)


def test_a_plain_cluster_gets_the_image_and_its_runtime_class(choose):
    chosen = choose(node("a"), runtime_class("nvidia"))
    assert chosen.values == {
        "image": {"repository": "registry.example.com:5000/gpu/exporter", "tag": "1.2"},
        "node": {"runtimeClassName": "nvidia", "mode": "beside"},
    }
    assert chosen.warnings == ""


@pytest.mark.parametrize(
    ("objects", "wanted"),
    [
        ([with_kubelet("v1.33.4+k3s1")], {"runtimeClassName": "nvidia"}),
        ([with_kubelet("v1.33.4+rke2r1"), runtime_class("crun")], {"runtimeClassName": ""}),
        ([with_kubelet("v1.33.4+k0s")], {"kubeletRoot": "/var/lib/k0s/kubelet"}),
        (
            [node("a", labels={"microk8s.io/cluster": "true"})],
            {"kubeletRoot": "/var/snap/microk8s/common/var/lib/kubelet"},
        ),
        ([node("a", labels={"node.openshift.io/os_id": "rhcos"})], {"privileged": True}),
        (
            [bare_node("a", {"cloud.google.com/gke-accelerator": "nvidia-l4"}, resources=SLICES)],
            {"driverRoot": "/home/kubernetes/bin/nvidia", "privileged": True, "runtimeClassName": ""},
        ),
        (
            [node("a", labels={"cloud.google.com/gke-nodepool": "p"}), policy(), runtime_class("nvidia")],
            {"driverRoot": None, "privileged": None, "runtimeClassName": "nvidia"},
        ),
        (
            [bare_node("a", resources=SLICES, os_image="Bottlerocket OS 1.40 (aws-k8s-1.33-nvidia)")],
            {"privileged": True},
        ),
        ([node("a", resource="nvidia.com/mig-1g.10gb")], {"mig": True}),
        (
            [
                with_kubelet("v1.33.4+k0s"),
                with_pod_spec(
                    dcgm_exporter(), volumes=[{"name": "p", "hostPath": {"path": "/data/k/pod-resources/"}}]
                ),
            ],
            {"kubeletRoot": "/data/k"},
        ),
        (
            [
                *(node("a"), runtime_class("nvidia"), runtime_class("nvidia-cdi")),
                with_pod_spec(plain_plugin(), runtimeClassName="nvidia-cdi"),
            ],
            {"runtimeClassName": "nvidia-cdi"},
        ),
        ([node("a"), plugin_pod("a", spec={"runtimeClassName": "gpu"})], {"runtimeClassName": "gpu"}),
        ([node("a"), plain_plugin(), runtime_class("gvisor")], {"runtimeClassName": ""}),
        (
            [node("a"), thing("nvidia.com/v1alpha1", "GPUCluster", "gpu-cluster"), runtime_class("nvidia")],
            {"dra": True, "runtimeClassName": ""},
        ),
    ],
)
def test_the_node_exporter_gets_what_its_platform_and_runtime_need(choose, objects, wanted):
    chosen = choose(*objects).node
    assert {key: chosen.get(key) for key in wanted} == wanted


def test_with_the_nri_plugin_it_uses_cdi_and_needs_a_namespace_that_the_plugin_serves(choose, tmp_path):
    objects = with_kubelet("v1.33.4+k3s1"), nri_policy()
    chosen = choose(*objects)
    assert (chosen.node["cdi"], chosen.node["runtimeClassName"]) == (True, "")
    assert "Add -n gpu-operator" in chosen.warnings
    refused = run_here(
        "gputop", "install", "--objects", tmp_path / "objects.json", "--image=a/b", "--dry-run"
    )
    assert (refused.returncode, "Add -n gpu-operator" in refused.stderr) == (1, True)

    assert choose(*objects, flags=["-n", "gpu-operator"]).warnings == ""
    served = {"env": [{"name": "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES", "value": "dcgm,gputop"}]}
    assert choose(node("a"), nri_policy(toolkit=served)).warnings == ""


def test_a_users_way_to_the_driver_is_not_mixed_with_a_chosen_one(choose):
    chosen = choose(with_kubelet("v1.33.4+k3s1"), runtime_class("nvidia"), own={"node": {"cdi": True}})
    assert (chosen.node["cdi"], chosen.node["runtimeClassName"]) == (True, "auto")
    assert "cdi" not in choose(node("a"), nri_policy(), own={"node": {"runtimeClassName": "mine"}}).node


def test_unlabelled_gpu_nodes_are_selected_by_type_or_pool_and_otherwise_by_name(choose):
    pool, kind = "eks.amazonaws.com/nodegroup", "node.kubernetes.io/instance-type"
    chosen = choose(
        node("labelled"),
        bare_node("typed", {kind: "g5.xlarge"}),
        bare_node("pooled", {pool: "render"}, resources=SLICES),
        bare_node("in-mixed-pool", {pool: "mixed"}, resources=SLICES),
        bare_node("cpu", {pool: "mixed"}),
        bare_node("bare", resources=SLICES),
        bare_node("only-tainted", taints=[{"key": GPU, "effect": "NoSchedule"}]),
        bare_node(
            "passes", {"nvidia.com/gpu.workload.config": "vm-passthrough"}, resources={"nvidia.com/pgpu": "1"}
        ),
    )
    assert chosen.node["extraGpuNodes"] == [
        {"key": pool, "operator": "In", "values": ["render"]},
        {"key": kind, "operator": "In", "values": ["g5.xlarge"]},
        {"key": "metadata.name", "operator": "In", "values": ["bare", "in-mixed-pool", "only-tainted"]},
    ]
    assert "GPU nodes: 6 nodes" in chosen.reasons
    assert chosen.warnings == ""


def test_a_users_own_selection_stands_and_the_nodes_that_it_leaves_out_are_named(choose):
    own = {"node": {"gpuNodes": [{"key": "pool", "operator": "In", "values": ["vdi"]}]}}
    chosen = choose(
        node("in", labels={"pool": "vdi"}), node("out"), bare_node("bare", resources=SLICES), own=own
    )
    assert "extraGpuNodes" not in chosen.node
    assert "No exporter will run on bare, out: neither node.gpuNodes" in chosen.warnings


def test_a_lasting_noexecute_taint_is_tolerated_but_one_that_names_a_fault_is_not(choose):
    chosen = choose(
        node("team", taints=[{"key": "team", "value": "ml", "effect": "NoExecute"}]),
        node("broken", taints=[{"key": "example.com/gpu-unhealthy", "effect": "NoExecute"}]),
    )
    added = {"key": "team", "operator": "Exists", "effect": "NoExecute"}
    assert chosen.node["tolerations"][-1] == chosen.values["cluster"]["tolerations"][-1] == added
    assert {"operator": "Exists", "effect": "NoSchedule"} in chosen.node["tolerations"]
    assert "unhealthy" not in str(chosen.values)
    assert "No exporter will run on broken" in chosen.warnings


def test_a_node_whose_driver_is_being_upgraded_is_not_counted_as_covered(choose):
    chosen = choose(node("a", labels={f"{GPU}.deploy.device-plugin": "paused-for-driver-upgrade"}))
    assert "No exporter will run on a: node.onlyWhile" in chosen.warnings


def test_a_daemonset_that_runs_on_no_gpu_node_does_not_set_the_kubelets_directory(choose):
    volumes = [{"name": "p", "hostPath": {"path": "/data/pod-resources"}}]
    elsewhere = with_pod_spec(dcgm_exporter(), volumes=volumes, nodeSelector={"pool": "other"})
    assert "kubeletRoot" not in choose(node("a"), elsewhere).node


def test_a_tenants_prometheus_is_passed_over_for_one_that_needs_no_label_on_the_namespace(choose):
    tenant = prometheus("a", "a-team", podMonitorNamespaceSelector={"matchLabels": {"team": "payments"}})
    assert "payments" not in choose(node("a"), tenant, prometheus()).reasons


def test_a_cluster_without_a_gpu_node_is_warned_of(choose):
    assert "label it gputop.io/gpu-node=true" in choose(bare_node("cpu")).warnings


def test_a_vgpu_host_gets_the_second_daemonset(choose):
    host = bare_node(
        "host", {"nvidia.com/gpu.workload.config": "vm-vgpu"}, resources={"nvidia.com/NVIDIA_A10-12Q": "2"}
    )
    assert choose(host).values["vgpuHosts"] == {"enabled": True}


def test_a_vgpu_host_that_the_second_daemonset_would_miss_is_warned_of(choose):
    chosen = choose(bare_node("host", resources={"nvidia.com/NVIDIA_A10-12Q": "2"}))
    assert "No exporter will run on host" in chosen.warnings


def test_monitors_rules_and_the_namespace_get_the_labels_that_prometheus_selects(choose):
    chosen = choose(
        node("a"),
        prometheus(
            podMonitorSelector={"matchLabels": {"release": "kps"}},
            ruleSelector={"matchExpressions": [{"key": "role", "operator": "In", "values": ["rules", "x"]}]},
            ruleNamespaceSelector={"matchLabels": {"monitored": "yes"}},
        ),
    )
    assert chosen.values["monitors"] == {"enabled": True, "labels": {"release": "kps"}}
    assert chosen.values["alerts"] == {"enabled": True, "labels": {"role": "rules"}}
    assert "monitored=yes" in chosen.reasons
    assert chosen.warnings == ""


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"podMonitorNamespaceSelector": None}, "reads no podmonitors in namespace gputop"),
        ({"ruleSelector": None}, "has no ruleSelector"),
        (
            {"ruleNamespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "x"}}},
            "no prometheusrules",
        ),
        (
            {
                "ruleSelector": {
                    "matchExpressions": [{"key": "app.kubernetes.io/name", "operator": "DoesNotExist"}]
                }
            },
            "excludes the chart's own labels",
        ),
        ({"overrideHonorLabels": True}, "replaces the workloads'"),
    ],
)
def test_a_prometheus_that_no_label_can_satisfy_is_warned_of_or_passed_over(choose, spec, said):
    unfit = prometheus("a", **spec)
    assert said in choose(node("a"), unfit).warnings
    chosen = choose(node("a"), unfit, prometheus("b"))
    assert ("for monitoring/b" in chosen.reasons, chosen.warnings) == (True, "")


def test_on_openshift_platform_monitoring_is_chosen_and_no_dashboards_are_made(choose):
    wanted = {"matchLabels": {"openshift.io/cluster-monitoring": "true"}}
    chosen = choose(
        node("a", labels={"node.openshift.io/os_id": "rhcos"}),
        prometheus("user-workload", "a-user-workload", enforcedNamespaceLabel="namespace"),
        prometheus("k8s", "openshift-monitoring", podMonitorNamespaceSelector=wanted),
    )
    assert "for openshift-monitoring/k8s" in chosen.reasons
    assert (chosen.values["dashboards"], chosen.values["openshift"]) == (
        {"enabled": False},
        {"enabled": True},
    )


def test_a_dcgm_exporter_is_used_if_the_node_exporters_can_find_it(choose):
    theirs = dcgm_exporter()
    assert "cannot find it" in choose(node("a"), theirs).reasons
    theirs["spec"]["template"]["metadata"]["labels"] = {"app": "nvidia-dcgm-exporter"}
    assert "dcgm-exporter: gpu-operator/nvidia-dcgm-exporter." in choose(node("a"), theirs).reasons
    assert "a second dcgm-exporter" in choose(node("a"), theirs, own={"node": {"mode": "sidecar"}}).warnings


def test_the_demo_shows_a_plan_that_is_marked_as_simulated_and_installs_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = run_here("gputop", "install", "--demo", "--image", IMAGE, "--yes")
    assert done.stdout.startswith("DEMO (simulated data)")
    assert (done.returncode, done.stderr.count("\n"), "Add --dry-run" in done.stderr) == (1, 1, True)
