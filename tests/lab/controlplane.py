"""A real Kubernetes control plane with stand-in kubelets; the `cluster` and `api_server` fixtures give one.

    cluster.add_node("gpu-1", gpus=8)
    pod = cluster.add_pod("train", node="gpu-1", gpus=2)     # Running; with no node the scheduler places it
    pods = cluster.add_deployment("web", replicas=3)         # returns when they are Ready
    cluster.apply({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", ...})
    cluster.load(json.loads(text))                           # a List, with its statuses
    cluster.request("PATCH", "/api/v1/nodes/gpu-1", {"spec": {"unschedulable": True}})
    cluster.kubectl("get", "nodes")
    Api(load_config(cluster.kubeconfig))                     # the administrator; the context is `lab`
    cluster.grant("ann", "get list watch", "pods", namespace="team")
    Api(load_config(cluster.kubeconfig_for("ann")))
    await asyncio.to_thread(cluster.restart_apiserver)       # also stop_apiserver and start_apiserver

All methods block. `servers.py` has the ones that talk to the server, and `standins.py` the annotations
that steer a pod. Nodes stay as their status says. No garbage collector runs: a pod may name an owner
that does not exist, and deleting a Deployment leaves its pods.
"""

import copy
from uuid import uuid4

from tests.lab.cleanup import remove_everything
from tests.lab.processes import free_port, wait_for
from tests.lab.servers import Servers
from tests.lab.standins import HOLD, IP, MANUAL, READY, now

GPU = "nvidia.com/gpu"
_SERVER_OWNED = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "deletionTimestamp")


def pod_template(
    *,
    gpus=1,
    cpu="100m",
    resource=GPU,
    labels=None,
    annotations=None,
    ready=True,
    hold=False,
    ip=None,
    spec=None,
):
    """The options that `add_pod` and the workloads share. `spec` replaces fields of the pod's spec."""
    notes = {READY: None if ready else "false", HOLD: "true" if hold else None, IP: ip}
    resources = {"requests": {"cpu": cpu}, "limits": {resource: str(gpus)} if gpus else {}}
    return {
        "metadata": {
            "labels": dict(labels or {}),
            "annotations": {name: value for name, value in notes.items() if value} | (annotations or {}),
        },
        "spec": {"containers": [{"name": "main", "image": "none", "resources": resources}]} | (spec or {}),
    }


def is_ready(pod):
    conditions = {(item["type"], item["status"]) for item in pod["status"].get("conditions", [])}
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]


class ControlPlane(Servers):
    def __init__(self, folder, *, in_netns=False):
        super().__init__(folder, in_netns=in_netns)
        self.kubelet_port = free_port()
        """Where the API server looks for every node's kubelet. See `port_forward.py`."""
        self._kinds = {}
        self._namespaces = set()

    def reset(self):
        self.start_apiserver()
        remove_everything(self.request)
        self._namespaces.clear()
        self.add_namespace("default")

    def path_of(self, obj):
        """The object's address; one of a namespaced kind is in `default` unless it says otherwise."""
        version, meta = obj["apiVersion"], obj["metadata"]
        base = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (version, obj["kind"]) not in self._kinds:
            listed = self.request("GET", base)["resources"]
            self._kinds |= {(version, item["kind"]): item for item in listed if "/" not in item["name"]}
        kind = self._kinds[version, obj["kind"]]
        scope = f"/namespaces/{meta.get('namespace', 'default')}" if kind["namespaced"] else ""
        return f"{base}{scope}/{kind['name']}/{meta['name']}"

    def apply(self, obj):
        """Create or update any object, its namespace and its status too. Returns what the server holds."""
        if namespace := obj["metadata"].get("namespace"):
            self.add_namespace(namespace)
        path = self.path_of(obj)
        meta = {name: value for name, value in obj["metadata"].items() if name not in _SERVER_OWNED}
        held = self.request(
            "PATCH",
            f"{path}?fieldManager=lab&force=true",
            obj | {"metadata": meta},
            content_type="application/apply-patch+yaml",
        )
        return (
            self.request("PATCH", f"{path}/status", {"status": obj["status"]}) if obj.get("status") else held
        )

    def add_crd(self, group, kind, plural, scope="Namespaced", version="v1"):
        """A custom resource without a schema, served when this returns. Returns its name for kubectl."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {
            "name": version,
            "served": True,
            "storage": True,
            "schema": schema,
            "subresources": {"status": {}},
        }
        names = {"kind": kind, "plural": plural}
        self.apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{group}"},
                "spec": {"group": group, "scope": scope, "names": names, "versions": [served]},
            }
        )
        discovery = f"/apis/{group}/{version}"
        wait_for(lambda: f'"{plural}"' in self.kubectl("get", "--raw", discovery, check=False).stdout)
        return f"crd/{plural}.{group}"

    def add_namespace(self, name):
        if name not in self._namespaces:
            self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}}, check=False)
            self.add_service_account("default", name)
            self._namespaces.add(name)

    def add_service_account(self, name, namespace="default"):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self.request("POST", path, {"metadata": {"name": name}}, check=False)

    def token_for(self, service_account, namespace="default"):
        """A new token of the user `system:serviceaccount:NAMESPACE:NAME`."""
        self.add_namespace(namespace)
        self.add_service_account(service_account, namespace)
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def grant(self, user, verbs, resources, *, namespace=None, group=""):
        """For example `grant("ann", "get list", "nodes pods pods/proxy")`. In force when it returns."""
        verbs, resources = (
            words.split() if isinstance(words, str) else words for words in (verbs, resources)
        )
        kind, rbac = "Role" if namespace else "ClusterRole", "rbac.authorization.k8s.io"
        meta = {"name": f"lab-{uuid4().hex[:8]}"} | ({"namespace": namespace} if namespace else {})
        common = {"apiVersion": f"{rbac}/v1", "metadata": meta}
        rule = {"apiGroups": [group], "resources": resources, "verbs": verbs}
        self.apply(common | {"kind": kind, "rules": [rule]})
        role = {"apiGroup": rbac, "kind": kind, "name": meta["name"]}
        subject = {"apiGroup": rbac, "kind": "User", "name": user}
        self.apply(common | {"kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]})
        resource, _, subresource = resources[0].partition("/")
        right = {"verb": verbs[0], "group": group, "resource": resource, "subresource": subresource}
        review = {"spec": {"user": user, "resourceAttributes": right | {"namespace": namespace or ""}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_for(lambda: self.request("POST", path, review)["status"]["allowed"])

    def add_node(self, name, gpus=8, cpu=16, *, labels=None, taints=(), resource=GPU, memory="64Gi"):
        """A Ready node. `taints` are dicts, as in a node's spec. A label of None is left out."""
        size = {"cpu": str(cpu), "memory": memory, "pods": "110"} | ({resource: str(gpus)} if gpus else {})
        usual = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        usual |= {"nvidia.com/gpu.present": "true"} if gpus else {}
        labels = {key: value for key, value in (usual | (labels or {})).items() if value is not None}
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now(), "lastTransitionTime": now()}
        node = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": list(taints)},
            "status": {
                "capacity": size,
                "allocatable": size,
                "conditions": [ready],
                "addresses": [{"type": "InternalIP", "address": self.host_ip}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet_port}},
            },
        }
        return self.request("POST", "/api/v1/nodes", node)

    def add_pod(
        self, name, node=None, *, namespace="default", owner=None, status=None, wait=True, **template
    ):
        """A pod, with the options of `pod_template`. On a given node it is Running when this returns.

        `owner` is a made-up controller such as `("ReplicaSet", "web")`. With `status`, the kubelets
        leave the status to the test.
        """
        pod = {"apiVersion": "v1", "kind": "Pod", "status": status} | pod_template(**template)
        pod["metadata"] |= {"name": name, "namespace": namespace}
        if node:
            pod["spec"]["nodeName"] = node
        if owner:
            version = "batch/v1" if owner[0] == "Job" else "apps/v1"
            reference = {"apiVersion": version, "kind": owner[0], "name": owner[1], "uid": "-".join(owner)}
            pod["metadata"]["ownerReferences"] = [reference | {"controller": True}]
        if status is not None:
            pod["metadata"]["annotations"][MANUAL] = "true"
        held = self.apply(pod)
        if node and wait and status is None:
            return wait_for(
                lambda: (held := self.pod(name, namespace))["status"]["phase"] == "Running" and held
            )
        return held

    def add_deployment(self, name, replicas=1, **options):
        """Returns its pods, labelled `app=NAME`, once Ready. Takes `add_pod`'s namespace and wait too."""
        return self._add_workload("Deployment", name, {"replicas": replicas}, replicas, **options)

    def add_statefulset(self, name, replicas=1, **options):
        fields = {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}
        return self._add_workload("StatefulSet", name, fields, replicas, **options)

    def add_daemonset(self, name, expect, **options):
        """Waits for `expect` pods, which ask for no GPU unless told to."""
        return self._add_workload("DaemonSet", name, {}, expect, **{"gpus": 0} | options)

    def _add_workload(self, kind, name, fields, count, *, namespace="default", wait=True, **options):
        template = pod_template(**options)
        template["metadata"]["labels"]["app"] = name
        spec = fields | {"selector": {"matchLabels": {"app": name}}, "template": template}
        meta = {"name": name, "namespace": namespace}
        self.apply({"apiVersion": "apps/v1", "kind": kind, "metadata": meta, "spec": spec})
        if wait:
            wait_for(
                lambda: sum(map(is_ready, self.pods(f"app={name}", namespace))) == count,
                timeout=120,
                what=f"{count} Ready pods of {kind} {name}",
            )
        return self.pods(f"app={name}", namespace)

    def node(self, name):
        return self.request("GET", f"/api/v1/nodes/{name}")

    def pod(self, name, namespace="default"):
        """None when there is none."""
        pod = self.request("GET", f"/api/v1/namespaces/{namespace}/pods/{name}", check=False)
        return None if pod.get("code") == 404 else pod

    def pods(self, selector="", namespace=None):
        scope = f"/namespaces/{namespace}" if namespace else ""
        return self.request("GET", f"/api/v1{scope}/pods?labelSelector={selector}")["items"]

    def annotate_pod(self, name, annotations, namespace="default"):
        """A value of None removes one: `annotate_pod("a", {"lab/hold": None})` lets a held pod go."""
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        return self.request("PATCH", path, {"metadata": {"annotations": annotations}})

    def load(self, objects):
        """Apply a List, or its items, with their statuses. The server gives each a new uid."""
        items = copy.deepcopy(objects["items"] if isinstance(objects, dict) else objects)
        for obj in sorted(items, key=lambda obj: obj["kind"] == "Pod"):
            if obj["kind"] == "Pod":
                self._load_pod(obj)
            else:
                self.apply(obj)

    def _load_pod(self, pod):
        """Admission wants the account and the classes that a pod names to exist."""
        meta, spec = pod["metadata"], pod["spec"]
        namespace = meta.setdefault("namespace", "default")
        self.add_namespace(namespace)
        self.add_service_account(spec.get("serviceAccountName", "default"), namespace)
        priority = spec.pop("priority", 0)
        if not (name := spec.get("priorityClassName", "system-")).startswith("system-"):
            kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
            self.apply(kind | {"metadata": {"name": name}, "value": priority})
        if name := spec.get("runtimeClassName"):
            kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": name}
            overhead = {"overhead": {"podFixed": spec["overhead"]}} if "overhead" in spec else {}
            self.apply(kind | overhead | {"metadata": {"name": name}})
        notes = meta.setdefault("annotations", {})
        if spec.get("nodeName") and pod.get("status"):
            notes[MANUAL] = "true"
        if "deletionTimestamp" in meta:
            notes[HOLD] = "true"
        pod.get("status", {}).pop("qosClass", None)
        wait_for(lambda: self.apply(pod), timeout=10)
        if "deletionTimestamp" in meta:
            self.request("DELETE", self.path_of(pod))
