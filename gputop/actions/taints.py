"""The steering taints of a rebalance: adding them, and removing them again whatever happens."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from gputop.actions.base import Action, uninterrupted
from gputop.kube.lease import Lease
from gputop.kube.writes import edit_taints
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint
from gputop.model.severity import Severity
from gputop.util.errors import GputopError

PARALLEL_WRITES = 8
CLEANUP_TRIES = 3


async def _write_nodes(
    nodes: Iterable[str], write: Callable[[str], Awaitable[object]]
) -> dict[str, GputopError]:
    """Call `write` for each node, several at a time. Return the failures once every write has ended."""
    queue = iter(nodes)
    failures: dict[str, GputopError] = {}

    async def work() -> None:
        for node in queue:
            try:
                await write(node)
            except GputopError as error:
                failures[node] = error

    await asyncio.gather(*(work() for _ in range(PARALLEL_WRITES)))
    return failures


async def tainted_nodes(action: Action[Any]) -> list[Node]:
    """Return the nodes that have a steering taint."""
    nodes = await action.api.list("/api/v1/nodes", Node)
    return [node for node in nodes if any(taint.is_steering for taint in node.spec.taints)]


class SteeringTaints:
    """The steering taints that one action has added or is to remove."""

    def __init__(self, action: Action[Any]) -> None:
        self.left: dict[str, list[Taint]] = {}
        """The taints that may be on each node, and that this action must remove."""
        self._action = action
        self._cause = ""

    @asynccontextmanager
    async def steering(self, counts: Mapping[str, int], lease: Lease, seconds: float) -> AsyncIterator[None]:
        """Keep `counts[node]` steering taints on each node during the block. They expire in `seconds`."""
        action, expires = self._action, self._action.clock.time() + seconds
        stopping = False

        async def add_taints(node: str) -> None:
            nonlocal stopping
            if stopping:
                return
            try:
                await lease.check()
                suffixes = ["", *(f"-{number}" for number in range(2, counts[node] + 1))]
                # Recorded first: a write whose response is lost may still have been applied.
                self.left[node] = [Taint.steering(action.run_id, expires, suffix) for suffix in suffixes]
                await edit_taints(action.api, node, lambda taint: taint.is_steering, self.left[node])
            except GputopError:
                stopping = True
                raise

        writing = asyncio.ensure_future(_write_nodes(counts, add_taints))
        try:
            for error in (await asyncio.shield(writing)).values():
                raise error
            yield
        finally:
            stopping = True
            await uninterrupted(self._remove(after=writing))
        self._raise_if_left()

    async def sweep(self, lease: Lease | None) -> list[Node]:
        """Remove the taints that earlier runs left, and return the nodes that had them.

        With the Lease, all are removed. Without it, only those that have expired.
        """
        action, now = self._action, self._action.clock.time()
        nodes = await tainted_nodes(action)
        if lease is not None:
            await lease.check()
        for node in nodes:
            if old := [
                taint for taint in node.spec.taints if taint.is_steering and (lease or taint.expired(now))
            ]:
                self.left[node.name] = old
        swept = [node for node in nodes if node.name in self.left]
        await uninterrupted(self._remove())
        for node in swept:
            if node.name not in self.left:
                action.say(f"node/{node.name}", "cleared of a leftover steering taint", Severity.OK)
                await action.record(node, "TaintSwept", "Cleared of a leftover steering taint")
        self._raise_if_left()
        return swept

    def state(self) -> list[str]:
        """Return lines that say which taints may be left and how to remove them; empty if none are."""
        if not self.left:
            return []
        ref = self._action.monitor.ref
        commands = [
            ref.join("kubectl", "taint", "node", node, *(f"{taint.key}-" for taint in taints))
            for node, taints in sorted(self.left.items())
        ]
        return [
            f"Steering taints may be left on {', '.join(sorted(self.left))}: {self._cause}",
            f"Remove them with `{self._action.command_for('rebalance', '--cleanup')}`, or:",
            *commands,
        ]

    def _raise_if_left(self) -> None:
        if self.left:
            raise GputopError("The clean-up failed.")

    async def _remove(self, after: Awaitable[object] | None = None) -> None:
        """Remove the taints in `left`, once `after` has finished.

        This needs no Lease: it removes only the exact taints that were recorded, whose values name their run.
        """
        if after is not None:
            await after

        async def untaint(node: str) -> None:
            recorded = {(taint.key, taint.value) for taint in self.left[node]}
            await edit_taints(self._action.api, node, lambda taint: (taint.key, taint.value) in recorded)
            del self.left[node]

        for attempt in range(CLEANUP_TRIES):
            await self._action.clock.sleep(self._action.timeouts.poll * 4 * attempt)
            failures = await _write_nodes(list(self.left), untaint)
            if not failures:
                return
            self._cause = str(next(iter(failures.values())))
