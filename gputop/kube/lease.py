"""The Leases: one lets one run at a time move pods or change nodes, and one elects the guard's leader.

Their annotations store enforce's history and the guard's state.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial

from gputop.kube.client import ApiClient
from gputop.kube.errors import ApiError
from gputop.kube.lookup import get_if_exists
from gputop.kube.read_back import Retry
from gputop.model.base import Wire
from gputop.model.k8s.objects import KubeObject
from gputop.util.clock import SYSTEM_CLOCK, Clock
from gputop.util.errors import GputopError
from gputop.util.text import printable

NAMESPACE = "kube-system"
NAME = "gputop"
GUARD_NAME = "gputop-guard"
RENEWALS = 8
"""Renewals per lease duration. Another gputop learns from the next one that the holder is alive."""

_COLLECTION = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
_MAX_CONFLICTS = 5


class _Spec(Wire, frozen=True):
    """The fields of a Lease's spec that gputop reads."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class LeaseObject(KubeObject, frozen=True):
    """A Lease object as read from the API server."""

    spec: _Spec = _Spec()

    def seconds_left(self, now: float) -> float:
        spec = self.spec
        if not spec.holder_identity or spec.renew_time is None:
            return 0
        return spec.renew_time.timestamp() + spec.lease_duration_seconds - now


class LeaseBusyError(GputopError):
    """The error raised when another gputop holds the Lease."""

    def __init__(self, holder: str, name: str = NAME) -> None:
        super().__init__(
            f"Another gputop is running: {printable(holder)} holds the Lease {NAMESPACE}/{name}. "
            "Wait until it has finished."
        )
        self.holder = printable(holder)


def lease_path(name: str) -> str:
    return f"{_COLLECTION}/{name}"


async def read_lease(api: ApiClient, name: str = NAME) -> LeaseObject | None:
    return await get_if_exists(api, lease_path(name), LeaseObject)


async def read_annotations(api: ApiClient) -> Mapping[str, str]:
    """Return the Lease's annotations, which are empty if it does not exist."""
    lease = await read_lease(api)
    return lease.metadata.annotations if lease else {}


class Lease:
    """A cluster-wide lock, held through a Lease in `kube-system` and renewed in the background."""

    def __init__(
        self,
        api: ApiClient,
        holder: str,
        seconds: float,
        *,
        clock: Clock = SYSTEM_CLOCK,
        retry: Retry | None = None,
        name: str = NAME,
        notes: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """`notes` returns annotations that every write adds."""
        self.annotations: Mapping[str, str] = {}
        """As of our last write."""
        self._name = name
        self._notes = notes
        self._clock = clock
        self._retry = retry or Retry(clock=clock)
        self._api = api
        self._holder = holder
        self._seconds = seconds
        self._write_lock = asyncio.Lock()
        self._renewing: asyncio.Task[None] | None = None
        self._renewed_at = -math.inf

    @property
    def is_fresh(self) -> bool:
        """True if we renewed it so lately that nobody else can have taken it over."""
        return self._clock.monotonic() - self._renewed_at < self._seconds * 2 / 3

    async def acquire(self) -> None:
        """Take the Lease and start renewing it.

        If the holder has died, this waits for the Lease to expire. It raises `LeaseBusyError` if the holder
        renews the Lease, or holds it for a longer duration than ours.
        """
        first = lease = await self._read()
        deadline = self._clock.monotonic() + self._seconds
        while first and lease and lease.seconds_left(self._clock.time()) > 0:
            expires_soon = lease.spec.lease_duration_seconds <= math.ceil(self._seconds)
            if lease.spec != first.spec or not expires_soon:
                raise LeaseBusyError(lease.spec.holder_identity, self._name)
            # The holder's clock may be ahead of ours.
            if self._clock.monotonic() > deadline:
                break
            await self._clock.sleep(self._seconds / RENEWALS / 4)
            lease = await self._read()
        try:
            await self._write(lease, self._holder)
        except ApiError as error:
            if error.status != 409:
                raise
            winner = await self._read()
            raise LeaseBusyError(winner.spec.holder_identity if winner else "another", self._name) from None
        self._renewing = asyncio.create_task(self._renew_forever())

    async def check(self) -> None:
        """Raise unless we still hold the Lease. Call this before each write.

        It renews the Lease if over half of its duration has passed, so that it cannot expire during the
        write.
        """
        await self._read_if_held()
        if self._clock.monotonic() - self._renewed_at > self._seconds / 2:
            await self.renew()

    async def renew(self, notes: Mapping[str, str] | None = None) -> None:
        """Renew the Lease, and add `notes` to its annotations, which outlast the run."""
        await self.edit(lambda annotations: notes or {})

    async def edit(self, change: Callable[[Mapping[str, str]], Mapping[str, str]]) -> None:
        """Renew the Lease, with the annotations that `change` returns for its present ones.

        Nobody can come between the two. If someone writes to it meanwhile, `change` is called again.
        """
        async with self._write_lock:
            for tries_left in reversed(range(_MAX_CONFLICTS)):
                held = await self._read_if_held()
                try:
                    await self._write(held, self._holder, change(held.metadata.annotations))
                    return
                except ApiError as error:
                    if error.status != 409 or not tries_left:
                        raise

    async def release(self) -> None:
        """Release the Lease. This is safe in any state; if it fails, the Lease expires by itself."""
        try:
            # A renewal that is under way ends first, or it could arrive after the release.
            async with self._write_lock:
                self._stop_renewing()
                with suppress(GputopError):
                    await self._write(await self._read_if_held(), "")
        finally:
            self._stop_renewing()
            self._renewed_at = -math.inf

    def _stop_renewing(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()

    async def _read(self) -> LeaseObject | None:
        return await self._retry.read(partial(read_lease, self._api, self._name))

    async def _renew_forever(self) -> None:
        while True:
            await self._clock.sleep(self._seconds / RENEWALS)
            # The next check tells whether a failure here has cost us the Lease.
            with suppress(GputopError):
                await self.renew()

    async def _read_if_held(self) -> LeaseObject:
        """Read the Lease, and raise if we no longer hold it."""
        lease = await self._read()
        if lease is None or lease.spec.holder_identity != self._holder:
            self._renewed_at = -math.inf
            new_holder = printable(lease.spec.holder_identity) if lease else ""
            to_whom = f" to {new_holder}" if new_holder else ""
            raise GputopError(
                f"Lost the Lease {NAMESPACE}/{self._name}{to_whom}, so nothing more is changed."
            )
        return lease

    async def _write(
        self, old: LeaseObject | None, holder: str, notes: Mapping[str, str] | None = None
    ) -> None:
        started, meta = self._clock.monotonic(), (old or LeaseObject()).metadata
        now, annotations = self._clock.utc_now(), {**meta.annotations, **self._notes(), **(notes or {})}
        body = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self._name,
                "namespace": NAMESPACE,
                "resourceVersion": meta.resource_version,
                "labels": meta.labels,
                "annotations": annotations,
            },
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": math.ceil(self._seconds),
                "renewTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }

        async def is_applied() -> bool:
            lease = await read_lease(self._api, self._name)
            return lease is not None and (lease.spec.holder_identity, lease.spec.renew_time) == (holder, now)

        method, path = ("PUT", lease_path(self._name)) if old else ("POST", _COLLECTION)
        await self._retry.write(partial(self._api.send, method, path, body), is_applied)
        self._renewed_at, self.annotations = started, annotations
