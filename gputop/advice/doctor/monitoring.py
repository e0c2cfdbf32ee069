"""Whether a Prometheus of the Prometheus operator selects gputop's monitors and rules."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from shlex import quote

from gputop.kube.client import ApiClient
from gputop.kube.lookup import list_optional
from gputop.model.base import Wire
from gputop.model.finding import Finding, skipped, warning
from gputop.model.k8s.objects import KubeObject
from gputop.model.k8s.selector import Requirement, Selector

_GROUP = "/apis/monitoring.coreos.com/v1"
_KINDS = {"podmonitors": "podMonitor", "servicemonitors": "serviceMonitor", "prometheusrules": "rule"}
_SUBJECT = "Prometheus's choice of monitors and rules"


class _Spec(Wire, frozen=True):
    pod_monitor_selector: Selector | None = None
    pod_monitor_namespace_selector: Selector | None = None
    service_monitor_selector: Selector | None = None
    service_monitor_namespace_selector: Selector | None = None
    rule_selector: Selector | None = None
    rule_namespace_selector: Selector | None = None

    def selectors(self, resource: str) -> tuple[Selector | None, Selector | None]:
        """Of objects, where none selects nothing; and of namespaces, where none means its own."""
        return {
            "podmonitors": (self.pod_monitor_selector, self.pod_monitor_namespace_selector),
            "servicemonitors": (self.service_monitor_selector, self.service_monitor_namespace_selector),
            "prometheusrules": (self.rule_selector, self.rule_namespace_selector),
        }[resource]


class _Prometheus(KubeObject, frozen=True):
    spec: _Spec = _Spec()


async def check_monitoring(api: ApiClient | None) -> list[Finding]:
    servers = await list_optional(api, f"{_GROUP}/prometheuses", _Prometheus)
    if not servers.items:
        why = "" if servers.absent else servers.missing
        return [skipped("prometheus", _SUBJECT, why or "there is no object of the Prometheus operator")]
    spaces, *lists = await asyncio.gather(
        list_optional(api, "/api/v1/namespaces", KubeObject),
        *(list_optional(api, f"{_GROUP}/{kind}", KubeObject) for kind in _KINDS),
    )
    if refused := [found.missing for found in lists if found.missing and not found.absent]:
        return [skipped("prometheus", _SUBJECT, refused[0])]
    ours = [
        (resource, each)
        for resource, found in zip(_KINDS, lists, strict=True)
        for each in found.items
        if "gputop" in each.name + each.metadata.labels.get("app.kubernetes.io/name", "")
    ]
    if not ours:
        fix = (
            "helm upgrade --install gputop exporter/chart -n gputop --create-namespace --reuse-values "
            "--set monitors.enabled=true,alerts.enabled=true"
        )
        return [warning("prometheus", _SUBJECT, "The cluster has no monitor and no rules of gputop.", fix)]
    labels = {space.name: space.metadata.labels for space in spaces.items}
    return [
        finding for resource, each in ours for finding in _unselected(resource, each, servers.items, labels)
    ]


def _unselected(
    resource: str, ours: KubeObject, servers: Sequence[_Prometheus], spaces: Mapping[str, Mapping[str, str]]
) -> Iterator[Finding]:
    """One Prometheus that takes the object is enough. Otherwise, tell what the nearest one wants."""
    subject = f"{resource.removesuffix('s')} {ours.key}"
    wishes = [(server, list(_wishes(server, resource, ours, spaces))) for server in servers]
    server, unmet = min(wishes, key=lambda pair: len(pair[1]))
    if unmet:
        message = f"Prometheus {server.key} does not select it: it {' and '.join(said for said, _ in unmet)}."
        yield warning("prometheus", subject, message, "; ".join(dict.fromkeys(fix for _, fix in unmet)))
    elif (
        ours.namespace not in spaces
        and (within := server.spec.selectors(resource)[1])
        and within != Selector()
    ):
        yield skipped("prometheus", subject, f"the labels of namespace {ours.namespace} cannot be read")


def _wishes(
    server: _Prometheus, resource: str, ours: KubeObject, spaces: Mapping[str, Mapping[str, str]]
) -> Iterator[tuple[str, str]]:
    selector, within = server.spec.selectors(resource)
    field, space = _KINDS[resource], quote(ours.namespace)

    def opened(name: str) -> str:
        patch = quote(f'{{"spec":{{"{name}":{{}}}}}}')
        target = f"-n {quote(server.namespace)} prometheus {quote(server.name)}"
        return f"kubectl patch {target} --type merge -p {patch}"

    if selector is None:
        yield f"has no {field}Selector", opened(f"{field}Selector")
    elif wanted := _missing_labels(selector, ours.metadata.labels):
        yield (
            f"wants the label {wanted}",
            f"kubectl -n {space} label {resource} {quote(ours.name)} {wanted} --overwrite",
        )
    if within is None and ours.namespace != server.namespace:
        yield "looks only in its own namespace", opened(f"{field}NamespaceSelector")
    elif within and ours.namespace in spaces and (wanted := _missing_labels(within, spaces[ours.namespace])):
        yield f"wants the namespace label {wanted}", f"kubectl label namespace {space} {wanted} --overwrite"


def _missing_labels(selector: Selector, labels: Mapping[str, str]) -> str:
    """As `kubectl label` takes them: `key=value` to set, `key-` to remove."""
    needs = [Requirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
    return " ".join(
        quote(
            f"{need.key}={''.join(need.values[:1]) or 'true'}"
            if need.operator in ("In", "Exists")
            else f"{need.key}-"
        )
        for need in (*needs, *selector.match_expressions)
        if not need.matches(labels)
    )
