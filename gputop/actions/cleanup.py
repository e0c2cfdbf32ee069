"""`rebalance --cleanup`: take away the taints of a run that was killed."""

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
    def __init__(self, monitor: Monitor, **how: Any) -> None:
        super().__init__(monitor, Record(), **how)
        self._taints = SteeringTaints(self)
        self._spared: list[str] = []

    async def _plan(self) -> Preview:
        nodes, now = await tainted_nodes(self), self.clock.time()
        rows = [
            Row((node.name, str(taint), "expired" if taint.expired(now) else "goes unless its run is alive"))
            for node in nodes
            for taint in node.spec.taints
            if taint.ours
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
        if lacking := await self._access.missing(LEASE_PERMISSIONS):
            why, code = f"taking the Lease needs {lacking[0]}", FAILED
        else:
            try:
                async with self.leased() as lease:
                    await self._taints.sweep(lease)
                return 0
            except LeaseBusyError as error:
                why, code = str(error).rstrip("."), 0
        await self._taints.sweep(None)
        if spared := [node.name for node in await tainted_nodes(self)]:
            self._spared = [f"The taints on {name_list(spared)} have not expired, and stay: {why}."]
        return code if spared else 0

    def _state(self, code: int) -> list[str]:
        return self._taints.state() + self._spared
