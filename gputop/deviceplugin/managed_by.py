"""What would undo a direct change to an object: Helm, Argo CD or Flux, known by their marks."""

from gputop.model.k8s.config_objects import ARGO_MANAGERS
from gputop.model.k8s.objects import ObjectMeta

HELM_RELEASE = "meta.helm.sh/release-name"
_TOOLS_BY_FIELD_MANAGER = dict.fromkeys(ARGO_MANAGERS, "Argo CD") | {
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
}


def gitops_owner(meta: ObjectMeta) -> str:
    """Return the Flux or Argo CD object that has marked this one as its own, if any."""
    for group, kind in (("helm", "HelmRelease"), ("kustomize", "Kustomization")):
        if name := meta.labels.get(f"{group}.toolkit.fluxcd.io/name"):
            return f"Flux {kind} {name}"
    tracked = meta.annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    name = tracked or meta.labels.get("argocd.argoproj.io/instance", "")
    return f"Argo CD Application {name}" if name else ""


def managed_by(meta: ObjectMeta, *, before_helm: str = "") -> str:
    """Return the Helm release, or the object of Argo CD or Flux, that the object comes from, if any.

    `before_helm` is put before a release or a chart, as in `the values of Helm release X`.
    """
    if owner := gitops_owner(meta):
        return owner
    # Before version 3, Argo CD's only other mark is a label that many tools set.
    for entry in meta.managed_fields:
        if entry.manager in _TOOLS_BY_FIELD_MANAGER:
            return f"the source of {_TOOLS_BY_FIELD_MANAGER[entry.manager]}"
    if release := meta.annotations.get(HELM_RELEASE):
        return f"{before_helm}Helm release {release}"
    if meta.labels.get("app.kubernetes.io/managed-by") == "Helm":
        return f"{before_helm}the Helm chart {meta.labels.get('helm.sh/chart', '')}".strip()
    return ""
