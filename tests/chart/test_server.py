"""The chart on a real API server, with its controllers and the scheduler."""

import json
from contextlib import ExitStack

import pytest
import yaml

from tests.chart.helm import CHART, MANIFESTS, PRESETS, helm, render
from tests.chart.node import exporter, shared_gpu
from tests.lab.controlplane import is_ready
from tests.lab.processes import free_port, wait_for
from tests.lab.prometheus import Prometheus

GROUP = [{"kind": "Group", "name": "oncall"}]
VARIANTS = {
    "default": {},
    "sidecar": {"node": {"mode": "sidecar", "mig": True, "cdi": True}, "networkPolicy": {"enabled": True}},
    "patch": {"node": {"mode": "patch"}, "cluster": {"enabled": False}},
    "vGPU hosts": {"vgpuHosts": {"enabled": True}, "node": {"mode": "sidecar", "cdi": True}},
    "DRA": {"node": {"dra": True, "mode": "sidecar"}, "image": {"digest": "sha256:" + "0" * 64}},
    "no node yet": {"node": {"gpuNodes": [{"resource": "^example"}]}},
    "any node": {"node": {"gpuNodes": [], "nodeSelector": None, "tolerations": None}, "settings": None},
    "everything": {
        "image": {"pullSecrets": [{"name": "pull"}]},
        "node": {
            "podLabels": {"a": "b"},
            "podAnnotations": {"a": "b"},
            "priorityClassName": "system-node-critical",
            "extraEnv": [{"name": "A", "value": "b"}],
            "extraVolumes": [{"name": "more", "emptyDir": {}}],
            "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        },
        "cluster": {"affinity": {"nodeAffinity": {}}, "extraEnv": [{"name": "A", "value": "b"}]},
        "dashboards": {"enabled": True, "namespace": "default", "annotations": {"grafana_folder": "gputop"}},
        "people": {"viewers": GROUP, "operators": GROUP, "proxyNamespaces": ["default"]},
        "guard": {"enabled": True, "act": ["faults", "idle"], "suspendNamespaces": ["default", "*"]},
        "networkPolicy": {"enabled": True},
    },
} | {name: yaml.safe_load(path.read_text()) for name, path in PRESETS.items()}

_KINDS = (
    ("monitoring.coreos.com", "PodMonitor", "podmonitors", "Namespaced"),
    ("monitoring.coreos.com", "PrometheusRule", "prometheusrules", "Namespaced"),
    ("security.openshift.io", "SecurityContextConstraints", "securitycontextconstraints", "Cluster"),
)


@pytest.fixture
def with_kinds(api_server):
    """Install the operators' CRDs without schemas. `test_render` checks against the real schemas."""
    names = [api_server.add_crd(*kind) for kind in _KINDS]
    yield api_server
    api_server.kubectl("delete", *names)


def install(cluster, *flags, values=None, action="install"):
    cluster.add_namespace("gputop")
    return helm(action, "gputop", CHART, "-n", "gputop", *flags, values=values, kubeconfig=cluster.kubeconfig)


def try_strictly(cluster, objects):
    text = yaml.safe_dump_all(objects)
    done = cluster.kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f", "-", input=text, check=False
    )
    return done.stderr


def discovered(cluster, search):
    """Yield targets with the labels of Kubernetes discovery and the operator.

    Debian's Prometheus is built without Kubernetes discovery.
    """
    (namespace,) = search["namespaces"]["names"]
    for pod in cluster.pods(search["selectors"][0]["label"], namespace):
        (container,) = pod["spec"]["containers"]
        (port,) = container["ports"]
        labels = {
            "__meta_kubernetes_pod_container_port_name": port["name"],
            "__meta_kubernetes_pod_phase": pod["status"]["phase"],
            "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"],
            "namespace": namespace,
            "pod": pod["metadata"]["name"],
            "container": container["name"],
        }
        yield {"targets": [f"{pod['status']['podIP']}:{port['containerPort']}"], "labels": labels}


@pytest.mark.long
def test_the_server_strictly_accepts_every_variant_and_the_plain_manifests(with_kinds):
    labels = {"resource.kubernetes.io/admin-access": "true"}
    with_kinds.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "gputop", "labels": labels}}
    )
    complaints = {name: try_strictly(with_kinds, render(values=v).values()) for name, v in VARIANTS.items()}
    for name in ("gputop.yaml", "gputop-with-dcgm.yaml", "podmonitors.yaml"):
        objects = yaml.safe_load_all((MANIFESTS / name).read_text())
        complaints[name] = try_strictly(with_kinds, [obj for obj in objects if obj["kind"] != "Namespace"])
    assert {name: text for name, text in complaints.items() if text} == {}


def test_an_install_follows_what_the_cluster_has_and_an_uninstall_leaves_nothing(with_kinds):
    def installed():
        kinds = "ds,deploy,cm,sa,clusterrole,clusterrolebinding,role,rolebinding,podmonitor,prometheusrule"
        found = with_kinds.kubectl(
            "get", kinds, "-A", "-l", "app.kubernetes.io/instance=gputop", "-o", "json"
        )
        return {
            f"{obj['kind']}/{obj['metadata']['name']}": obj
            for obj in json.loads(found)["items"]
            # Other tests' releases leave ServiceAccounts in their own namespaces.
            if obj["metadata"]["annotations"]["meta.helm.sh/release-namespace"] == "gputop"
        }

    install(with_kinds)
    objects = installed()
    assert {
        "PodMonitor/gputop-node",
        "PrometheusRule/gputop-rules",
        "ConfigMap/gputop-dashboard-fleet",
    } <= set(objects)
    assert "runtimeClassName" not in objects["DaemonSet/gputop-node"]["spec"]["template"]["spec"]

    with_kinds.apply(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "nvidia"},
            "handler": "nvidia",
        }
    )
    install(with_kinds, action="upgrade")
    assert installed()["DaemonSet/gputop-node"]["spec"]["template"]["spec"]["runtimeClassName"] == "nvidia"

    helm("uninstall", "gputop", "-n", "gputop", kubeconfig=with_kinds.kubeconfig)
    assert installed() == {}


def test_only_the_cluster_exporter_meets_the_restricted_pod_security_level(api_server):
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    api_server.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "restricted", "labels": labels}}
    )
    objects = render("--namespace=restricted")
    assert try_strictly(api_server, [objects["Deployment/cluster"]]) == ""
    assert "hostPID" in try_strictly(api_server, [objects["DaemonSet/node"]])


def test_the_daemonset_runs_on_gpu_nodes_alone_and_leaves_one_while_its_driver_is_upgraded(cluster):
    def nodes():
        return {pod["spec"].get("nodeName") for pod in cluster.pods("gputop.io/exporter=node")}

    def deploy_label(value):
        labels = {"nvidia.com/gpu.deploy.device-plugin": value}
        cluster.request("PATCH", "/api/v1/nodes/tainted", {"metadata": {"labels": labels}})

    cluster.add_node("cpu", gpus=0)
    cluster.add_node(
        "tainted", taints=[{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]
    )
    cluster.add_node("homelab", gpus=0, labels={"gpu": "true"})
    cluster.add_node("vm-host", labels={"nvidia.com/gpu.workload.config": "vm-passthrough"})
    install(cluster)
    wait_for(lambda: nodes() == {"tainted", "homelab"})
    deploy_label("paused-for-driver-upgrade")
    wait_for(lambda: nodes() == {"homelab"})
    deploy_label("true")
    wait_for(lambda: nodes() == {"tainted", "homelab"})


def test_vgpu_hosts_get_one_exporter_each_that_needs_no_nvidia_runtime(cluster):
    def pods():
        found = cluster.pods("gputop.io/exporter=node")
        return {pod["spec"].get("nodeName"): pod for pod in found} if len(found) == 3 else {}

    present = {"nvidia.com/gpu.present": "true"}
    cluster.add_node("containers")
    cluster.add_node("labelled", gpus=0, labels=present | {"nvidia.com/gpu.workload.config": "vm-vgpu"})
    cluster.add_node("by-default", gpus=0, labels=present | {"nvidia.com/gpu.deploy.vgpu-manager": "true"})
    cluster.add_node("passes", gpus=0, labels=present | {"nvidia.com/gpu.workload.config": "vm-passthrough"})
    install(cluster, "--set=vgpuHosts.enabled=true,node.cdi=true")
    wait_for(lambda: pods().keys() == {"containers", "labelled", "by-default"})
    owners = {node: pod["metadata"]["ownerReferences"][0]["name"] for node, pod in pods().items()}
    assert owners == {
        "containers": "gputop-node",
        "labelled": "gputop-vgpu-hosts",
        "by-default": "gputop-vgpu-hosts",
    }
    pod = pods()["labelled"]
    (container,) = pod["spec"]["containers"]
    assert container["securityContext"]["privileged"]
    assert "runtimeClassName" not in pod["spec"]
    assert not any("cdi" in key for key in pod["metadata"]["annotations"])
    (folder,) = (variable["value"] for variable in container["env"] if variable["name"] == "LD_LIBRARY_PATH")
    assert f"{folder}/libnvidia-ml.so.1" in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert not pods()["containers"]["spec"]["containers"][0]["securityContext"]["privileged"]


def test_the_patch_adds_the_sidecar_to_what_the_daemonset_had_and_can_be_undone(api_server):
    install(api_server, "--set=node.mode=patch")
    api_server.add_daemonset("dcgm-exporter", 0, namespace="gputop", wait=False)
    patch = api_server.kubectl(
        "-n", "gputop", "get", "configmap", "gputop-sidecar", "-o", "jsonpath={.data.patch}"
    )
    assert yaml.safe_load(patch) == yaml.safe_load((MANIFESTS / "sidecar-patch.yaml").read_text())
    for _ in range(2):
        api_server.kubectl("-n", "gputop", "patch", "daemonset", "dcgm-exporter", "-p", patch)
    template = api_server.request("GET", "/apis/apps/v1/namespaces/gputop/daemonsets/dcgm-exporter")["spec"][
        "template"
    ]
    assert {container["name"] for container in template["spec"]["containers"]} == {"main", "gputop-exporter"}
    assert template["metadata"]["labels"] == {"app": "dcgm-exporter", "gputop.io/exporter": "node"}
    assert template["spec"]["hostPID"]
    account = "--as=system:serviceaccount:gputop:dcgm-exporter"
    assert api_server.kubectl("auth", "can-i", "watch", "pods", "-A", account).strip() == "yes"

    undo = api_server.kubectl("-n", "gputop", "get", "cm", "gputop-sidecar", "-o", "jsonpath={.data.unpatch}")
    with_more = render("--set=node.mode=patch,node.cdi=true,node.dra=true")["ConfigMap/sidecar"]["data"][
        "patch"
    ]
    for done in (patch, with_more):
        api_server.kubectl("-n", "gputop", "patch", "daemonset", "dcgm-exporter", "-p", done)
        left = api_server.kubectl("-n", "gputop", "patch", "ds", "dcgm-exporter", "-p", undo, "-o", "json")
        assert "gputop" not in json.dumps(json.loads(left)["spec"])


def test_both_exporters_work_with_the_charts_rbac_and_arguments_and_its_scrape_config_finds_them(
    cluster, tmp_path
):
    def run(role, flags=(), env=None):
        (pod,) = wait_for(lambda: list(filter(is_ready, cluster.pods(f"gputop.io/exporter={role}"))))
        token = cluster.token_for(pod["spec"]["serviceAccountName"], "gputop")
        local_flags = [
            f"--kubeconfig={cluster.write_kubeconfig({'token': token})}",
            f"--config={tmp_path / 'settings.yaml'}",
        ]
        args = [*pod["spec"]["containers"][0]["args"], *local_flags, *flags]
        stack.enter_context(exporter(tmp_path, *args, address=f"{pod['status']['podIP']}:{port}", env=env))

    def configmap_value(name, key):
        return cluster.request("GET", f"/api/v1/namespaces/gputop/configmaps/gputop-{name}")["data"][key]

    with ExitStack() as stack:
        gpu, port = stack.enter_context(shared_gpu(tmp_path, cluster)), free_port()
        cluster.add_pod("waits", namespace="vdi", gpus=3)
        install(cluster, values={"port": port, "monitors": {"interval": "1s", "cluster": "eu"}})
        (tmp_path / "settings.yaml").write_text(configmap_value("settings", "settings.yaml"))
        run("node", gpu.flags, gpu.env)
        run("cluster")
        config = yaml.safe_load(configmap_value("scrape-config", "config"))
        for job in config["scrape_configs"]:
            job["static_configs"] = list(discovered(cluster, *job.pop("kubernetes_sd_configs")))
        prometheus = stack.enter_context(Prometheus(tmp_path, config))

        up = {
            ("node", "nvml"): 1,
            ("node", "kubelet"): 1,
            ("node", "kubernetes"): 1,
            ("cluster", "kubernetes"): 1,
        }
        wait_for(lambda: prometheus.values("gputop_source_up", "role", "source") == up)
        memory = prometheus.values(
            "gputop_pod_gpu_memory_used_bytes", "cluster", "instance", "namespace", "pod"
        )
        assert memory == {("eu", "gpu-1", "vdi", "desk-0"): 2**30, ("eu", "gpu-1", "vdi", "desk-1"): 2**31}
        assert set(prometheus.values("gputop_gpu_up", "namespace", "pod", "container")) == {("", "", "")}
        assert set(prometheus.values("gputop_pod_waiting_seconds", "instance", "pod")) == {
            ("cluster", "waits")
        }

        # Both watches are permitted too, and not only the first lists.
        paused = {"nvidia.com/gpu.deploy.driver": "paused-for-driver-upgrade"}
        cluster.request("PATCH", "/api/v1/nodes/gpu-1", {"metadata": {"labels": paused}})
        wait_for(
            lambda: (
                prometheus.values("sum(gputop_node_driver_released) + sum(gputop_node_driver_changing)")
                == {(): 2}
            )
        )
