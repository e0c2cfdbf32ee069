"""The RBAC permissions that the guard needs to write. The chart's guard-rbac.yaml grants the same."""

from collections.abc import Collection

from gputop.actions.rbac import LEASE_PERMISSIONS, Permission, lease_permissions, node_permissions
from gputop.kube.lease import GUARD_NAME
from gputop.kube.paths import ResourcePath
from gputop.model.guard import Policy


def write_permissions(acting: Collection[Policy]) -> list[Permission]:
    """Return what a guard needs to lead, and to act on these policies.

    The right to patch a workload is left out, since it is granted namespace by namespace.
    """
    permissions = [*lease_permissions(GUARD_NAME), Permission("create", ResourcePath(resource="events"))]
    if {"placement", "faults", "pressure"} & {*acting}:
        permissions += node_permissions([""])
    if {"faults", "budgets", "pressure"} & {*acting}:
        permissions.append(Permission("create", ResourcePath(resource="pods", subresource="eviction")))
        permissions.append(Permission("get", ResourcePath(resource="pods")))
    if {"budgets", "pressure"} & {*acting}:
        permissions += LEASE_PERMISSIONS
    return permissions
