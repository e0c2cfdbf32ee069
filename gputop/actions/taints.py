"""Put the steering taints on, and take them off again whatever happens."""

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


async def _each(nodes: Iterable[str], write: Callable[[str], Awaitable[object]]) -> dict[str, GputopError]:
    """Return the failures, once no write is under way."""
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
    nodes = await action.api.list("/api/v1/nodes", Node)
    return [node for node in nodes if any(taint.ours for taint in node.spec.taints)]


class SteeringTaints:
    def __init__(self, action: Action[Any]) -> None:
        self.left: dict[str, list[Taint]] = {}
        """The taints that may be on each node, and are ours to remove."""
        self._action = action
        self._cause = ""

    @asynccontextmanager
    async def steering(self, counts: Mapping[str, int], lease: Lease, seconds: float) -> AsyncIterator[None]:
        action, expires = self._action, self._action.clock.time() + seconds
        stopping = False

        async def put(node: str) -> None:
            nonlocal stopping
            if stopping:
                return
            try:
                await lease.check()
                suffixes = ["", *(f"-{number}" for number in range(2, counts[node] + 1))]
                # Noted first: a write whose answer is lost may still have been made.
                self.left[node] = [Taint.steering(action.run_id, expires, suffix) for suffix in suffixes]
                await edit_taints(action.api, node, lambda taint: taint.ours, self.left[node])
            except GputopError:
                stopping = True
                raise

        writing = asyncio.ensure_future(_each(counts, put))
        try:
            for error in (await asyncio.shield(writing)).values():
                raise error
            yield
        finally:
            stopping = True
            await uninterrupted(self._remove(after=writing))
        self._raise_if_left()

    async def sweep(self, lease: Lease | None) -> list[Node]:
        """Take what earlier runs left: with the Lease all of it, else what has expired. Return the nodes."""
        action, now = self._action, self._action.clock.time()
        nodes = await tainted_nodes(action)
        if lease is not None:
            await lease.check()
        for node in nodes:
            if old := [taint for taint in node.spec.taints if taint.ours and (lease or taint.expired(now))]:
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
        """Needs no Lease: it takes only the very taints that are noted, whose values name their run."""
        if after is not None:
            await after

        async def take(node: str) -> None:
            noted = {(taint.key, taint.value) for taint in self.left[node]}
            await edit_taints(self._action.api, node, lambda taint: (taint.key, taint.value) in noted)
            del self.left[node]

        for attempt in range(CLEANUP_TRIES):
            await self._action.clock.sleep(self._action.timeouts.poll * 4 * attempt)
            failures = await _each(list(self.left), take)
            if not failures:
                return
            self._cause = str(next(iter(failures.values())))
