"""The RBAC permissions that Helm needs for the chart's objects, checked before anything is written."""

from collections.abc import Iterator, Sequence
from itertools import product

import msgspec

from gputop.actions.rbac import AccessReviewer, Permission
from gputop.install.plan import InstallPlan
from gputop.kube.client import ApiClient
from gputop.kube.paths import ResourcePath, plural_of
from gputop.model.base import Wire
from gputop.model.k8s.objects import KubeObject
from gputop.util.text import name_list


class _Rule(Wire, frozen=True):
    """A rule of a Role or a ClusterRole."""

    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()


class _Rendered(KubeObject, frozen=True):
    """An object of the chart."""

    api_version: str = ""
    kind: str = ""
    rules: tuple[_Rule, ...] = ()

    @property
    def target(self) -> ResourcePath:
        return ResourcePath(self.api_version.rpartition("/")[0], "", self.namespace, plural_of(self.kind))


def forbidden_message(api: ApiClient, missing: Sequence[str], *, values_help: bool = True) -> str:
    """`values_help` says that `-o yaml` needs less than was asked for."""
    other_way = ", or give them the values that -o yaml prints" if values_help else ""
    return (
        f"Forbidden: context {api.context} is missing the RBAC permission to {name_list(missing, 5)}. "
        f"Ask a cluster administrator to run this{other_way}."
    )


def release_permissions(namespace: str) -> list[Permission]:
    """Helm keeps a release in Secrets."""
    secrets = ResourcePath(namespace=namespace, resource="secrets")
    return [Permission(verb, secrets) for verb in ("list", "create", "update")]


async def missing_permissions(api: ApiClient, plan: InstallPlan, rendered: Sequence[object]) -> list[str]:
    """Describe each missing permission for the namespace and the objects, beyond `release_permissions`."""
    if await api.can("*", "*", group="*"):
        return []
    objects, reviewer = msgspec.convert(rendered, list[_Rendered]), AccessReviewer(api)
    needed = list(_namespace_permissions(plan))
    verbs = ("create", "get", "patch", *(["delete"] if plan.moves_from else []))
    needed += [Permission(verb, obj.target) for obj in objects for verb in verbs]
    for role in (obj for obj in objects if obj.rules):
        # Without these two verbs, Kubernetes lets a user grant only what they hold.
        if await reviewer.missing(Permission(verb, role.target) for verb in ("escalate", "bind")):
            needed += _granted_by(role)
    return await reviewer.missing(dict.fromkeys(needed))


def _namespace_permissions(plan: InstallPlan) -> Iterator[Permission]:
    namespaces = ResourcePath(resource="namespaces")
    yield Permission("get", namespaces)
    if plan.creates_namespace:
        yield Permission("create", namespaces)
    elif plan.missing_labels:
        yield Permission("patch", namespaces._replace(name=plan.namespace))


def _granted_by(role: _Rendered) -> Iterator[Permission]:
    for rule in role.rules:
        for group, name, verb in product(rule.api_groups, rule.resources, rule.verbs):
            resource, _, subresource = name.partition("/")
            yield Permission(verb, ResourcePath(group, "", role.namespace, resource, "", subresource))
