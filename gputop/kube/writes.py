"""The changes that gputop makes to nodes and pods, each bound to the UID, and the Events that it creates."""

import asyncio
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.lookup import get_if_exists
from gputop.kube.paths import pod_path
from gputop.kube.read_back import DEFAULT_RETRY, Retry, UnknownOutcomeError
from gputop.model.fleet_events import ACTION_REPORTER, node_of
from gputop.model.inventory import driver_changing
from gputop.model.k8s.controllers import KINDS, Controller
from gputop.model.k8s.cordon import (
    CORDON_ANNOTATION,
    CORDON_MANAGER,
    GUARD_RUN,
    CordonRecord,
    cordon_record,
    guard_fault,
)
from gputop.model.k8s.objects import KubeObject, Node, Pod
from gputop.model.k8s.scheduling import Taint
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop.util.errors import GputopError
from gputop.util.times import stamp

MAX_CONFLICTS = 20
MAX_EVENT_CHARS = 1000

Patch = dict[str, Any]
T = TypeVar("T", bound=KubeObject)


def dry_run_params(dry_run: bool) -> dict[str, str]:
    return {"dryRun": "All"} if dry_run else {}


class NodeChangedError(GputopError):
    """A node has changed in a way that makes a planned write wrong."""

    def __init__(self, node: Node, what: str) -> None:
        super().__init__(f"Node {node.name} {what} since the preview. Check it and retry.")
        self.node = node


async def edit_object(
    api: ApiClient,
    path: str,
    type: type[T],
    edit: Callable[[T], Patch | None],
    params: dict[str, str],
    retry: Retry,
) -> bool:
    """Read an object and apply the patch that `edit` returns, retrying on conflict. True if it is patched."""
    conflicts = 0

    async def is_applied() -> bool:
        return "dryRun" not in params and edit(await api.get(path, type)) is None

    while True:
        current = await retry.read(partial(api.get, path, type))
        if (patch := edit(current)) is None:
            return False
        patch.setdefault("metadata", {})["resourceVersion"] = current.metadata.resource_version
        try:
            await retry.write(partial(api.send, "PATCH", path, patch, type, params=params), is_applied)
        except ApiError as error:
            conflicts += 1
            if error.status != 409 or conflicts > MAX_CONFLICTS or isinstance(error, UnknownOutcomeError):
                raise
            await asyncio.sleep(random.uniform(0, 0.01 * conflicts))
        else:
            return True


async def set_cordon(
    api: ApiClient,
    shown: Node,
    record: CordonRecord | None,
    *,
    dry_run: bool = False,
    retry: Retry = DEFAULT_RETRY,
) -> bool:
    """Cordon a node with `record`, or uncordon it if that is None. Return False if it already was.

    `shown` is the node as the preview showed it. It is an error if the node has since been replaced or, when
    uncordoning, has been cordoned again or begun to change its driver.

    A drain that finds another drain's cordon puts its own id into the record, so that the other cannot undo
    the cordon. Any cordon takes the guard's over.
    """
    joining = False

    def edit(node: Node) -> Patch | None:
        nonlocal joining
        if node.uid != shown.uid:
            raise NodeChangedError(node, "has been replaced")
        if record is None:
            return _uncordon_patch(node, shown)
        if not node.spec.unschedulable:
            joining = False
            if record.fault and driver_changing(node):
                raise NodeChangedError(node, "has begun a driver upgrade or a MIG change")
            return _annotation_patch(record) | {"spec": {"unschedulable": True}}
        found = cordon_record(node)
        if not record.drain and guard_fault(node):
            return _annotation_patch(record)
        if record.drain in ("", GUARD_RUN) or found is None or found.drain in ("", record.drain):
            return None
        joining = True
        return _annotation_patch(
            replace(found, drain=record.drain, first_drain=found.first_drain or found.drain)
        )

    params = {"fieldManager": CORDON_MANAGER} | dry_run_params(dry_run)
    try:
        return (
            await edit_object(api, f"/api/v1/nodes/{shown.name}", Node, edit, params, retry) and not joining
        )
    except ApiError as error:
        # Draining a node that is already cordoned needs no permission to patch it.
        if joining and error.status == 403:
            return False
        raise


def _annotation_patch(record: CordonRecord | None) -> Patch:
    return {"metadata": {"annotations": {CORDON_ANNOTATION: record.encode() if record else None}}}


def _uncordon_patch(node: Node, shown: Node) -> Patch | None:
    if not node.spec.unschedulable:
        return None
    if node.metadata.annotations.get(CORDON_ANNOTATION) != shown.metadata.annotations.get(CORDON_ANNOTATION):
        raise NodeChangedError(node, "was cordoned again")
    if driver_changing(node) and not driver_changing(shown):
        raise NodeChangedError(node, "has begun a driver upgrade or a MIG change")
    return _annotation_patch(None) | {"spec": {"unschedulable": None}}


async def edit_taints(
    api: ApiClient,
    name: str,
    drop: Callable[[Taint], bool],
    add: Sequence[Taint] = (),
    *,
    dry_run: bool = False,
    retry: Retry = DEFAULT_RETRY,
) -> bool:
    """Remove the taints that `drop` selects and append `add`. Return whether the node was changed.

    A patch replaces the whole list, so it carries the resourceVersion that the list was read at.
    """

    def edit(node: Node) -> Patch | None:
        taints = (*(taint for taint in node.spec.taints if not drop(taint)), *add)
        return None if taints == node.spec.taints else {"spec": {"taints": taints or None}}

    try:
        return await edit_object(api, f"/api/v1/nodes/{name}", Node, edit, dry_run_params(dry_run), retry)
    except ApiError as error:
        if error.status == 404:
            return False
        raise


async def refetch_node(api: ApiClient, node: Node) -> Node | None:
    """Return the node that has this name now, or None if there is none."""
    return await get_if_exists(api, f"/api/v1/nodes/{node.name}", Node)


def _delete_options(pod: Pod, grace_period: int) -> Patch:
    # A StatefulSet reuses names; without the UID, a stale plan would remove the replacement.
    options: Patch = {"preconditions": {"uid": pod.uid}}
    if grace_period >= 0:
        options["gracePeriodSeconds"] = grace_period
    return options


async def evict(
    api: ApiClient,
    pod: Pod,
    *,
    grace_period: int = -1,
    dry_run: bool = False,
    may_repeat: Callable[[], bool] | None = None,
) -> None:
    """Evict a pod through the Eviction API. A negative `grace_period` means the pod's own."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": _delete_options(pod, grace_period) | ({"dryRun": ["All"]} if dry_run else {}),
    }
    await api.send("POST", f"{pod_path(pod)}/eviction", eviction, may_repeat=may_repeat)


async def delete(
    api: ApiClient,
    pod: Pod,
    *,
    grace_period: int = -1,
    dry_run: bool = False,
    may_repeat: Callable[[], bool] | None = None,
) -> None:
    """Delete a pod, bypassing any PodDisruptionBudget. A negative `grace_period` means the pod's own."""
    await api.send(
        "DELETE",
        pod_path(pod),
        _delete_options(pod, grace_period),
        params=dry_run_params(dry_run),
        may_repeat=may_repeat,
    )


async def refetch_pod(api: ApiClient, pod: Pod) -> Pod | None:
    """Return the pod's current state, or None if it is gone, even if another pod has its name."""
    current = await get_if_exists(api, pod_path(pod), Pod)
    return current if current is not None and current.uid == pod.uid else None


async def create_event(
    api: ApiClient,
    about: Node | Pod | Controller,
    reason: str,
    message: str,
    *,
    clock: Clock = SYSTEM_CLOCK,
    is_warning: bool = False,
    reporter: str = ACTION_REPORTER,
) -> None:
    """Record a Kubernetes Event about a node, pod or workload."""
    if isinstance(about, Controller):
        api_version, kind = KINDS[about.kind].api_version, about.kind
    else:
        api_version, kind = "v1", "Pod" if isinstance(about, Pod) else "Node"
    now = stamp(clock.time())
    namespace = about.namespace or "default"
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{about.name[:200].rstrip('.-')}.{random.getrandbits(64):016x}",
            "namespace": namespace,
        },
        "involvedObject": {
            "apiVersion": api_version,
            "kind": kind,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Warning" if is_warning else "Normal",
        "reason": reason,
        "message": message[:MAX_EVENT_CHARS],
        "source": {"component": reporter, "host": node_of(about)},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await api.send("POST", f"/api/v1/namespaces/{namespace}/events", event)
