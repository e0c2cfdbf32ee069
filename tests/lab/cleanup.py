"""Take a control plane back to how it started, much faster than starting a new one."""

import time

_WORKLOADS = {
    "/apis/batch/v1": "cronjobs jobs",
    "/apis/apps/v1": "deployments statefulsets daemonsets replicasets controllerrevisions",
    "/api/v1": "replicationcontrollers",
}
_HOOKS = {
    "/apis/admissionregistration.k8s.io/v1": "validatingwebhookconfigurations mutatingwebhookconfigurations "
    "validatingadmissionpolicybindings validatingadmissionpolicies"
}
_REST = {
    "/apis/policy/v1": "poddisruptionbudgets",
    "/api/v1": "pods nodes services endpoints configmaps secrets persistentvolumeclaims persistentvolumes "
    "resourcequotas limitranges events",
    "/apis/discovery.k8s.io/v1": "endpointslices",
    "/apis/coordination.k8s.io/v1": "leases",
    "/apis/rbac.authorization.k8s.io/v1": "rolebindings roles clusterrolebindings clusterroles",
    "/apis/scheduling.k8s.io/v1": "priorityclasses",
    "/apis/node.k8s.io/v1": "runtimeclasses",
    "/apis/storage.k8s.io/v1": "storageclasses",
    "/apis/resource.k8s.io/v1": "resourceclaims resourceclaimtemplates resourceslices deviceclasses",
}
_SYSTEM_LABELS = {"kubernetes.io/bootstrapping", "apiserver.kubernetes.io/identity"}
_SYSTEM_NAMES = {
    "kubernetes",
    "kube-root-ca.crt",
    "extension-apiserver-authentication",
    "kube-apiserver-legacy-service-account-token-tracking",
    "system-cluster-critical",
    "system-node-critical",
}
_AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


def remove_everything(request):
    """Namespaces, service accounts and custom resources stay."""
    _sweep(request, _HOOKS)
    had_workloads = _sweep(request, _WORKLOADS)
    _sweep(request, _REST)
    # A controller that has not yet heard of a deletion makes a replacement.
    while had_workloads:
        time.sleep(0.3)
        had_workloads = _sweep(request, _WORKLOADS) | _sweep(request, {"/api/v1": "pods"})


def _sweep(request, collections):
    removed = False
    for base, resources in collections.items():
        for resource in resources.split():
            while found := _of_tests(request("GET", f"{base}/{resource}")["items"]):
                removed = True
                _remove(request, base, resource, found)
    return removed


def _of_tests(items):
    return [
        meta
        for meta in (item["metadata"] for item in items)
        if meta["name"] not in _SYSTEM_NAMES and not _SYSTEM_LABELS & meta.get("labels", {}).keys()
    ]


def _remove(request, base, resource, found):
    collections = set()
    for meta in found:
        collection = "/".join(
            [base, *(["namespaces", meta["namespace"]] if "namespace" in meta else []), resource]
        )
        if meta.get("finalizers"):
            request("PATCH", f"{collection}/{meta['name']}", {"metadata": {"finalizers": None}}, check=False)
        if resource in ("pods", "nodes", "events"):
            collections.add(collection)
        else:
            _delete(request, f"{collection}/{meta['name']}")
    for collection in collections:
        _delete(request, collection)


def _delete(request, path):
    answer = request("DELETE", path, _AT_ONCE, check=False)
    assert answer.get("code", 200) in (200, 404, 409), f"Cannot clean up {path}: {answer}"
