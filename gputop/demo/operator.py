"""The simulated fleet's GPU Operator: its ClusterPolicy, its ConfigMap and its device plugin."""

from gputop.demo.manifests import Json, resource_of, running_status, stable_id, stamp
from gputop.demo.scenario import MACHINES, Machine
from gputop.kube.in_memory_server import InMemoryApiServer
from gputop.util.patches import merge_patch

NAMESPACE = "gpu-operator"
CONFIG_MAP, DEFAULT_PROFILE = "gpu-sharing", "unshared"
PLUGIN = "nvidia-device-plugin-daemonset"
_IMAGE = "example/k8s-device-plugin:v0.17.0"
_PLUGIN_MACHINES = [
    machine for machine in MACHINES if machine.mode in ("", "mps", "mig", "kai", "vgpu_guest")
]


def _plugin_config(machine: Machine) -> tuple[str, str]:
    """Return the name and the YAML of the device plugin config for a machine."""
    if machine.replicas == 1:
        return DEFAULT_PROFILE, "version: v1\n"
    renamed = "    renameByDefault: true\n" if machine.resource.endswith(".shared") else ""
    resource = resource_of(machine, 1 if machine.layout else None).removesuffix(".shared")
    kind = machine.mode if machine.mode in ("mps", "mig") else "time-slicing"
    suffix = "-renamed" if renamed else ""
    section = "mps" if kind == "mps" else "timeSlicing"
    config = (
        f"version: v1\nsharing:\n  {section}:\n{renamed}    resources:\n"
        f"    - name: {resource}\n      replicas: {machine.replicas}\n"
    )
    return f"{kind}-{machine.replicas}{suffix}", config


def _object(api_version: str, kind: str, name: str, **fields: object) -> Json:
    meta = {"name": name, "uid": stable_id(kind, name)}
    scope = {} if kind in ("ClusterPolicy", "Namespace") else {"namespace": NAMESPACE}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta | scope, **fields}


def install_operator(cluster: InMemoryApiServer, started: float) -> None:
    """Add the GPU Operator's objects to the cluster. Call it once the nodes exist."""
    config = {"name": CONFIG_MAP, "default": DEFAULT_PROFILE}
    pod_spec = {
        "containers": [{"name": "nvidia-device-plugin", "image": _IMAGE}],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    policy = _object(
        "nvidia.com/v1",
        "ClusterPolicy",
        "cluster-policy",
        spec={"devicePlugin": {"config": config}},
        status={"state": "ready", "namespace": NAMESPACE},
    )
    plugin = _object("apps/v1", "DaemonSet", PLUGIN, spec={"template": {"spec": pod_spec}})
    cluster.put(_object("v1", "Namespace", NAMESPACE))
    cluster.put(_object("v1", "ConfigMap", config["name"], data=dict(map(_plugin_config, _PLUGIN_MACHINES))))
    cluster.put(policy)
    cluster.put(_with_owner(plugin, policy))
    nodes = {node["metadata"]["name"]: node for node in cluster.objects("Node")}
    for machine in _PLUGIN_MACHINES:
        node = nodes[machine.name]
        if machine.replicas > 1:
            node["metadata"]["labels"]["nvidia.com/device-plugin.config"] = _plugin_config(machine)[0]
            cluster.put(node)
        name = f"{PLUGIN}-{stable_id(machine.name)[:5]}"
        status = running_status(stable_id("Pod", name), started, None)
        running = _object("v1", "Pod", name, spec=pod_spec | {"nodeName": machine.name}, status=status)
        running["metadata"]["creationTimestamp"] = stamp(started)
        cluster.put(_with_owner(running, plugin))


def _with_owner(obj: Json, owner: Json) -> Json:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    obj["metadata"]["ownerReferences"] = [
        reference | {key: owner["metadata"][key] for key in ("name", "uid")}
    ]
    return obj


def follow_policy(cluster: InMemoryApiServer, policy: Json) -> None:
    """Give the plugin's DaemonSet and its pods the ClusterPolicy's tolerations, as the operator would."""
    if tolerations := policy["spec"].get("daemonsets", {}).get("tolerations"):
        spec = {"spec": {"tolerations": tolerations}}
        for kind, patch in (("DaemonSet", {"spec": {"template": spec}}), ("Pod", spec)):
            for obj in cluster.objects(kind):
                if obj["metadata"]["name"].startswith(PLUGIN):
                    cluster.put(merge_patch(obj, patch))
