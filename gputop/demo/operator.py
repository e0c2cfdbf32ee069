"""The simulated fleet's GPU Operator: its ClusterPolicy, its ConfigMap and its device plugin."""

from gputop.demo.manifests import Json, resource_of, running_status, stable_id, stamp
from gputop.demo.scenario import MACHINES, Machine
from gputop.kube.in_memory_server import InMemoryApiServer

NAMESPACE = "gpu-operator"
PLUGIN = "nvidia-device-plugin-daemonset"
_IMAGE = "example/k8s-device-plugin:v0.17.0"
_SERVED = [machine for machine in MACHINES if machine.mode in ("", "mps", "mig", "vgpu_guest")]


def _profile(machine: Machine) -> tuple[str, str]:
    if machine.replicas == 1:
        return "unshared", "version: v1\n"
    renamed = "    renameByDefault: true\n" if machine.resource.endswith(".shared") else ""
    resource = resource_of(machine, 1 if machine.layout else None).removesuffix(".shared")
    kind = machine.mode if machine.mode in ("mps", "mig") else "time-slicing"
    return f"{kind}-{machine.replicas}{'-renamed' if renamed else ''}", (
        f"version: v1\nsharing:\n  {'mps' if kind == 'mps' else 'timeSlicing'}:\n{renamed}    resources:\n"
        f"    - name: {resource}\n      replicas: {machine.replicas}\n"
    )


def _object(api_version: str, kind: str, name: str, **fields: object) -> Json:
    meta = {"name": name, "uid": stable_id(kind, name)}
    scope = {} if kind in ("ClusterPolicy", "Namespace") else {"namespace": NAMESPACE}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta | scope, **fields}


def install_operator(cluster: InMemoryApiServer, started: float) -> None:
    """Call it once the nodes are there."""
    choice = {"name": "gpu-sharing", "default": "unshared"}
    pod = {
        "containers": [{"name": "nvidia-device-plugin", "image": _IMAGE}],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    policy = _object(
        "nvidia.com/v1",
        "ClusterPolicy",
        "cluster-policy",
        spec={"devicePlugin": {"config": choice}},
        status={"state": "ready", "namespace": NAMESPACE},
    )
    plugin = _object("apps/v1", "DaemonSet", PLUGIN, spec={"template": {"spec": pod}})
    cluster.put(_object("v1", "Namespace", NAMESPACE))
    cluster.put(_object("v1", "ConfigMap", choice["name"], data=dict(map(_profile, _SERVED))))
    cluster.put(policy)
    cluster.put(_owned(plugin, policy))
    nodes = {node["metadata"]["name"]: node for node in cluster.objects("Node")}
    for machine in _SERVED:
        node = nodes[machine.name]
        if machine.replicas > 1:
            node["metadata"]["labels"]["nvidia.com/device-plugin.config"] = _profile(machine)[0]
            cluster.put(node)
        name = f"{PLUGIN}-{stable_id(machine.name)[:5]}"
        status = running_status(stable_id("Pod", name), started, None)
        running = _object("v1", "Pod", name, spec=pod | {"nodeName": machine.name}, status=status)
        running["metadata"]["creationTimestamp"] = stamp(started)
        cluster.put(_owned(running, plugin))


def _owned(obj: Json, owner: Json) -> Json:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    obj["metadata"]["ownerReferences"] = [
        reference | {key: owner["metadata"][key] for key in ("name", "uid")}
    ]
    return obj
