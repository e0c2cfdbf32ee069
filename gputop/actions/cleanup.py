"""The `rebalance --cleanup` action."""

from typing import Any

from gputop.actions.base import Action
from gputop.actions.preview import FAILED, Preview
from gputop.actions.rbac import LEASE_PERMISSIONS, node_permissions
from gputop.actions.taints import SteeringTaints, tainted_nodes
from gputop.feeds.monitor import Monitor
from gputop.kube.lease import LeaseBusyError
from gputop.model.base import Record
from gputop.render.table import Row, Table
from gputop.util.text import name_list, plural


class Cleanup(Action[Record]):
    """The action that removes the steering taints left by a rebalance that was killed.

    Without the Lease, it removes only the taints that have expired.
    """

    def __init__(self, monitor: Monitor, **how: Any) -> None:
        super().__init__(monitor, Record(), **how)
        self._taints = SteeringTaints(self)
        self._kept_notes: list[str] = []

    async def _plan(self) -> Preview:
        nodes, now = await tainted_nodes(self), self.clock.time()
        rows = [
            Row(
                (
                    node.name,
                    str(taint),
                    "expired" if taint.expired(now) else "removed unless its run is active",
                )
            )
            for node in nodes
            for taint in node.spec.taints
            if taint.is_steering
        ]
        preview = Preview(
            title="Clean up after a rebalance",
            summary=f"{plural(len(rows), 'steering taint')} to remove.",
            command=self._command("rebalance", "--cleanup"),
            tables=[Table(("NODE", "TAINT", "STATE"), rows)],
            writes=bool(nodes) and not self.is_dry_run,
        )
        return await self._checked(preview, node_permissions(node.name for node in nodes), nodes)

    async def _run(self) -> int:
        if missing := await self._access.missing(LEASE_PERMISSIONS):
            why, code = f"taking the Lease needs {missing[0]}", FAILED
        else:
            try:
                async with self.leased() as lease:
                    await self._taints.sweep(lease)
                return 0
            except LeaseBusyError as error:
                why, code = str(error).rstrip("."), 0
        await self._taints.sweep(None)
        if still_tainted := [node.name for node in await tainted_nodes(self)]:
            self._kept_notes = [
                f"The taints on {name_list(still_tainted)} have not expired, and stay: {why}."
            ]
        return code if still_tainted else 0

    def _state(self, code: int) -> list[str]:
        return self._taints.state() + self._kept_notes
