"""The simulated objects of a large cluster, with the size and the variety of real ones.

Each node has two GPUs and 20 pods: ten desktops with a slice each, four web pods and six of DaemonSets.
What differs between real replicas differs here too: names, UIDs, times, addresses, container IDs and the
name of the token's volume.
"""

import hashlib
import json
import re
import time
import uuid
from functools import cache

from tools.bench.fleet import PODS_A_NODE as GPU_PODS_A_NODE
from tools.bench.fleet import node_name

PODS_A_NODE = 20
WEB_PODS_A_NODE = 4
DAEMONSETS = ("gputop-node", "kube-proxy", "cni", "node-exporter", "device-plugin", "log-shipper")
NODES_A_GROUP = 50
"""Each group of nodes has Deployments of its own, with a replica on every node."""
ZONES = 5
POOLS = 10
ZONE_LABEL = "topology.kubernetes.io/zone"
EXPORTER_PORT = 9450
_STARTED = time.time()
_PLACEHOLDER = re.compile(r"@(\w+)@")


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _uid(*parts):
    return str(uuid.UUID(_digest(*parts)[:32]))


def _stamp(at):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


def _fields_of(value):
    """The `fieldsV1` with which a manager owns all of `value`."""
    if isinstance(value, dict):
        return {".": {}} | {f"f:{key}": _fields_of(part) for key, part in value.items()}
    named = [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
    return {f'k:{{"name":"{item.get("name") or item.get("type")}"}}': _fields_of(item) for item in named}


def _with_managed_fields(obj, manager):
    entry = {"operation": "Update", "apiVersion": "v1", "time": _stamp(_STARTED), "fieldsType": "FieldsV1"}
    owned = _fields_of({"metadata": obj["metadata"], "spec": obj["spec"]})
    conditions = _fields_of({"status": {"conditions": obj["status"]["conditions"]}})
    obj["metadata"]["managedFields"] = [
        entry | {"manager": manager, "fieldsV1": owned},
        entry | {"manager": "kubelet", "fieldsV1": conditions, "subresource": "status"},
    ]
    return obj


def address_of(number):
    """The loopback address of a node's exporter."""
    return f"127.1.{number // 250}.{number % 250 + 1}"


def number_at(address):
    _, _, high, low = map(int, address.split("."))
    return high * 250 + low - 1


def node(number, version=1):
    name, size = (
        node_name(number),
        {"cpu": "64", "memory": "263842012Ki", "pods": "110", "nvidia.com/gpu": "16"},
    )
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(50)} | {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        ZONE_LABEL: f"zone-{number // POOLS % ZONES}",
        "pool": f"p{number % POOLS}",
        "nvidia.com/gpu.present": "true",
        "nvidia.com/gpu.count": "2",
        "nvidia.com/gpu.replicas": "8",
        "nvidia.com/gpu.memory": "24564",
        "nvidia.com/gpu.product": "NVIDIA-A10-SHARED",
        "nvidia.com/gpu.sharing-strategy": "time-slicing",
        "nvidia.com/gfd.timestamp": f"{_STARTED - number:.0f}",
    }
    features = ",".join(key.partition("/")[2] for key in labels if key.startswith("feature."))
    created = _stamp(_STARTED - 40 * 86400 - 60 * number)
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    times = {"lastHeartbeatTime": _stamp(time.time()), "lastTransitionTime": created}
    obj = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "uid": _uid(name),
            "resourceVersion": str(version),
            "creationTimestamp": created,
            "labels": labels,
            "annotations": {"nfd.node.kubernetes.io/feature-labels": features},
        },
        "spec": {"providerID": f"example://{_digest(name)[:20]}"},
        "status": {
            "capacity": size,
            "allocatable": size | {"cpu": "63500m"},
            "conditions": [
                {"type": kind, "status": state, "reason": f"Kubelet{kind}", "message": f"kubelet: {kind}"}
                | times
                for kind, state in states.items()
            ],
            "addresses": [{"type": "InternalIP", "address": address_of(number)}, {"address": name}],
            "nodeInfo": {"bootID": _uid(name, 1), "machineID": _uid(name, 2), "kubeletVersion": "v1.34.1"},
            "images": [{"names": [f"example/image@sha256:{_digest(n)}"], "sizeBytes": n} for n in range(25)],
        },
    }
    return json.dumps(_with_managed_fields(obj, "nfd-master"), separators=(",", ":")).encode()


def workload_of(number, place):
    """The kind, namespace and name of the workload of a node's pod."""
    if place >= GPU_PODS_A_NODE + WEB_PODS_A_NODE:
        name = DAEMONSETS[place - GPU_PODS_A_NODE - WEB_PODS_A_NODE]
        return "DaemonSet", "gputop" if name == "gputop-node" else "kube-system", name
    if place < GPU_PODS_A_NODE:
        return "Deployment", "ns", f"desk-g{number // NODES_A_GROUP}-{place}"
    return "Deployment", f"team-{number // NODES_A_GROUP}", f"web-g{number // NODES_A_GROUP}-{place}"


def pod_name(number, place):
    return f"{workload_of(number, place)[2].split('-g')[0]}-{number}-{place}"


def _template(kind, name):
    """A workload's pod template."""
    has_gpu = name.startswith("desk-")
    size = (
        {"cpu": "1", "memory": "4Gi", "nvidia.com/gpu": "1"}
        if has_gpu
        else {"cpu": "100m", "memory": "128Mi"}
    )
    port = (
        {"name": "gputop", "containerPort": EXPORTER_PORT} if name == "gputop-node" else {"containerPort": 80}
    )
    container = {
        "name": "main",
        "image": f"registry.example/{name}:1.2.3",
        "args": ["--listen=:80", f"--name={name}"],
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8)],
        "ports": [port | {"protocol": "TCP"}],
        "resources": {"limits": size, "requests": size},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 80}, "periodSeconds": 10},
        "terminationMessagePath": "/dev/termination-log",
        "imagePullPolicy": "IfNotPresent",
    }
    conditions = (
        "not-ready",
        "unreachable",
        *(("disk-pressure", "unschedulable") if kind == "DaemonSet" else ()),
    )
    spec = {
        "containers": [container],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "tolerations": [{"key": f"node.kubernetes.io/{key}", "operator": "Exists"} for key in conditions],
        "restartPolicy": "Always",
        "serviceAccountName": "default",
        "schedulerName": "default-scheduler",
    }
    if has_gpu:
        spread = {"maxSkew": 2, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": {"app": name}}}]
    labels = {
        "app": name,
        "app.kubernetes.io/part-of": name.split("-")[0],
        "pod-template-hash": _digest(name)[:10],
    }
    return {"metadata": {"labels": labels, "annotations": {"checksum/config": _digest(name)}}, "spec": spec}


def _owner(kind, name):
    return {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": _uid(kind, name), "controller": True}


def _pod_owner(kind, name):
    return _owner(kind, name) if kind == "DaemonSet" else _owner("ReplicaSet", f"{name}-{_digest(name)[:10]}")


def workloads(nodes):
    """Yield the Deployments, ReplicaSets and DaemonSets of a cluster of this size."""
    found = {workload_of(n, place) for n in range(0, nodes, NODES_A_GROUP) for place in range(PODS_A_NODE)}
    for kind, namespace, name in sorted(found):
        selector = {"matchLabels": {"app": name}}
        spec = {"replicas": NODES_A_GROUP, "selector": selector, "template": _template(kind, name)}
        chain = [_owner(kind, name), *([_pod_owner(kind, name)] if kind == "Deployment" else [])]
        for depth, each in enumerate(chain):
            meta = {"name": each["name"], "namespace": namespace, "uid": each["uid"]}
            meta["ownerReferences"] = chain[:depth]
            yield {"apiVersion": "apps/v1", "kind": each["kind"], "metadata": meta, "spec": spec}


@cache
def _pod_format(kind, namespace, name, stage):
    """A pod's JSON, as a format string for what each replica has of its own."""
    template = _template(kind, name)
    meta, spec = template["metadata"], template["spec"]
    meta |= {"name": "@name@", "namespace": namespace, "uid": "@uid@", "resourceVersion": "@version@"}
    meta |= {"generation": 1, "creationTimestamp": "@created@", "ownerReferences": [_pod_owner(kind, name)]}
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    spec["volumes"].append({"name": "kube-api-access-@token@", "projected": {"sources": sources}})
    container = spec["containers"][0]
    container["volumeMounts"].append({"name": "kube-api-access-@token@", "mountPath": "/var/run/secrets"})
    if kind == "DaemonSet":
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["@node@"]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec["affinity"] = {"nodeAffinity": required}
    status = {"phase": "Pending", "conditions": []}
    if stage != "pending":
        spec["nodeName"] = "@node@"
        times = {"PodReadyToStartContainers": "@started@", "Initialized": "@created@", "Ready": "@ready@"}
        times |= {"ContainersReady": "@ready@", "PodScheduled": "@created@"}
        state = {
            "name": "main",
            "state": {"running": {"startedAt": "@started@"}},
            "lastState": {},
            "ready": True,
        }
        state |= {"restartCount": 0, "image": container["image"], "imageID": f"sha256:{_digest(name)}"}
        state |= {"containerID": "containerd://@container@", "volumeMounts": container["volumeMounts"]}
        state |= {
            "allocatedResources": container["resources"]["requests"],
            "resources": container["resources"],
        }
        status = {
            "phase": "Running",
            "conditions": [
                {"type": key, "status": "True", "lastProbeTime": None, "lastTransitionTime": at}
                for key, at in times.items()
            ],
            "podIP": "@address@",
            "podIPs": [{"ip": "@address@"}],
            "startTime": "@created@",
            "containerStatuses": [state],
        }
    if stage == "terminating":
        meta["deletionTimestamp"] = "@now@"
    obj = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}
    text = json.dumps(_with_managed_fields(obj, "kube-controller-manager"), separators=(",", ":"))
    return _PLACEHOLDER.sub(r"%(\1)s", text)


def pod(number, place, stage="running", *, generation=0, version=1):
    """A pod's JSON. Each `generation` is a new pod under the same name."""
    digest, workload, now = _digest(number, place, generation), workload_of(number, place), time.time()
    created = now - 4 if generation else _STARTED - 60 - int(digest[:8], 16) % (30 * 86400)
    address = f"10.{64 + place}.{number // 250}.{number % 250}"
    own = {
        "name": pod_name(number, place),
        "uid": uuid.UUID(digest[:32]),
        "version": version,
        "node": node_name(number),
        "token": digest[:5],
        "container": digest,
        "address": address_of(number) if workload[2] == "gputop-node" else address,
        "created": _stamp(created),
        "started": _stamp(created + 2),
        "ready": _stamp(created + 4),
        "now": _stamp(now),
    }
    return (_pod_format(*workload, stage) % own).encode()
