"""Drain: cordon every node, list its pods afresh, remove them, and say what is left."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gputop.actions.base import Action, together, uninterrupted
from gputop.actions.cordon import cordon, uncordon
from gputop.actions.preview import FAILED, Preview, Row, names
from gputop.actions.removal import Remover, Successors, fate_table, progress_of
from gputop.actions.rights import node_rights, removal_rights
from gputop.actions.targets import find_nodes, pods_on, with_listed
from gputop.feeds.monitor import Monitor
from gputop.kube.related import read_related
from gputop.kube.writes import read_again
from gputop.model.errors import GputopError, InputError
from gputop.model.fleet import Fleet
from gputop.model.objects import Node, Pod
from gputop.model.related import Related
from gputop.model.text import plural
from gputop.model.units import span
from gputop.plan.drain import DrainOptions, DrainPlan, idle_seconds, long_gone, plan_drain, uses_a_card
from gputop.plan.fates import Fate, Outcome

_COUNTED: dict[Outcome, str] = {
    "fits": "will fit",
    "unsure": "cannot tell",
    "harmed": "will land badly",
    "pending": "will be Pending",
    "lost": "lost for good",
    "job_fails": "will fail a Job",
}


class Drain(Action[DrainOptions]):
    def __init__(
        self,
        monitor: Monitor,
        options: DrainOptions,
        nodes: Sequence[str] = (),
        selector: str = "",
        **how: Any,
    ) -> None:
        super().__init__(monitor, options, **how)
        self._names = nodes
        self._selector = selector
        self._nodes: list[Node] = []
        self._seen: tuple[Fleet, Related] | None = None
        self._closed: list[str] = []
        """The nodes that are cordoned now, by us or before."""
        self._ours: list[Node] = []
        self._fates: Sequence[Fate] = ()
        self._remover = Remover(self, "")

    async def _plan(self) -> Preview:
        if self.options.idle_for is not None and not self.options.wait_idle:
            raise InputError("--idle-for needs --wait-idle; without it, busy pods are evicted too.")
        if self._seen is None:
            self._nodes = await find_nodes(self.api, self._names, self._selector)
            await self.monitor.settled()
            self._seen = await self._look()
        options, (fleet, related) = self.options, self._seen
        listed = [node.name for node in self._nodes]
        plan = await asyncio.to_thread(plan_drain, fleet, listed, options, related)
        pods = [fate.pod for fate in plan.fates]
        kept = [
            Row(
                (each.pod.key, f"{'blocks' if each.blocks else 'stays'}: {each.text}"),
                "error" if each.blocks else "muted",
            )
            for each in plan.kept
        ]
        preview = Preview(
            title=f"Drain {names(listed) or self._selector}",
            summary=_summary(plan) if listed else "No node matches the selector.",
            command=self._command("drain", *(["-l", self._selector] if self._selector else listed)),
            tables=[fate_table(plan.fates, kept)],
            warnings=self._warnings(fleet, related, pods),
            refusals=plan.refusals,
            writes=bool(listed),
        )
        rights = node_rights(node.name for node in self._nodes if not node.spec.unschedulable)
        rights += removal_rights(pods, by_delete=options.disable_eviction)
        return await self._checked(preview, rights, [*self._nodes, *pods])

    async def _look(self) -> tuple[Fleet, Related]:
        pods = await pods_on(self.api, self._nodes, self.options.chunk_size)
        related = await read_related(self.api, [pod for each in pods.values() for pod in each])
        return with_listed(self.monitor.fleet(), self._nodes, pods), related

    def _warnings(self, fleet: Fleet, related: Related, pods: Sequence[Pod]) -> list[str]:
        warnings = []
        if pods and related.budgets is None and not self.options.disable_eviction:
            warnings.append("Disruption budgets cannot be read here; the API server still holds to them.")
        views = {pod.uid: fleet.by_name[pod.spec.node_name] for pod in pods}
        unread = [
            pod.key for pod in pods if uses_a_card(pod, views[pod.uid]) and not views[pod.uid].uses_of(pod)
        ]
        if unread and self.options.wait_idle:
            warnings.append(f"No reading of {names(unread)}. Unknown is not idle, so the drain will wait.")
        elif unread:
            warnings.append(f"No reading of {names(unread)}, so a stream would go unnoticed.")
        return warnings

    async def _run(self) -> int:
        options = self.options
        self._remover = Remover(
            self, "in a drain", grace_period=options.grace_period, by_delete=options.disable_eviction
        )
        try:
            for node in self._nodes:
                await uninterrupted(self._cordon(node))
            fleet, related = await self._look()
            plan = await asyncio.to_thread(plan_drain, fleet, self._closed, options, related)
            if plan.refusals:
                raise GputopError(f"The pods have changed since the preview. {'. '.join(plan.refusals)}.")
        except GputopError:
            await uninterrupted(self._reopen())
            raise
        self._fates = plan.fates
        successors = Successors(fleet, [fate.pod for fate in plan.fates])
        if options.wait_idle:
            done = await together(self._drain(node, successors) for node in self._nodes)
        else:
            done = [await self._drain(node, successors) for node in self._nodes]
        return 0 if all(done) else FAILED

    async def _cordon(self, node: Node) -> None:
        if cordoned := await cordon(self, node, self.options.reason):
            self._ours.append(cordoned)
        self._closed.append(node.name)

    async def _reopen(self) -> None:
        """A drain that is refused changes nothing."""
        for node in [] if self.rehearsing else self._ours:
            try:
                await uncordon(self, node)
                self._closed.remove(node.name)
            except GputopError as error:
                self.say(f"node/{node.name}", f"is still cordoned: {error}", "error")

    async def _drain(self, node: Node, successors: Successors) -> bool:
        fates = [fate for fate in self._fates if fate.pod.spec.node_name == node.name]
        view, subject = self.monitor.fleet().by_name.get(node.name), f"node/{node.name}"
        # A pod without a card may be what serves the sessions, so it waits for the last of them.
        watched = [fate for fate in fates if self.options.wait_idle and uses_a_card(fate.pod, view)]
        rest = [fate for fate in fates if not any(fate is each for each in watched)]
        try:
            async with asyncio.timeout(self.options.timeout or None):
                done = all(await together(self._remove(fate, successors, when_idle=True) for fate in watched))
                done = done and await self._remove_all(rest, successors)
        except TimeoutError:
            self.say(subject, f"not drained: timed out after {span(self.options.timeout)}", "error")
            return False
        if done:
            self.say(subject, "drained", "good")
            await self.record(node, "Drained", f"Drained of {plural(len(fates), 'pod')}")
        else:
            self.say(subject, "not drained", "error")
        return done

    async def _remove_all(self, fates: Sequence[Fate], successors: Successors) -> bool:
        # As with kubectl, deletes go one by one and stop at the first failure.
        for fate in fates if self.options.disable_eviction else ():
            try:
                await self._remover.send(fate.pod)
            except GputopError as error:
                self._remover.fail(fate.pod, error)
                return False
        return all(await together(self._remove(fate, successors) for fate in fates))

    async def _remove(self, fate: Fate, successors: Successors, *, when_idle: bool = False) -> bool:
        pod, remover = fate.pod, self._remover
        try:
            if when_idle and not self.rehearsing:
                await self._remove_when_idle(pod)
            elif when_idle or not self.options.disable_eviction:
                await remover.insist(pod)
            await remover.wait(pod, lambda current: long_gone(current, self.options, time.time()))
            if self.options.wait_ready and fate.replaced and pod.uid in remover.sent and not self.rehearsing:
                await self._await_successor(pod, successors)
        except GputopError as error:
            remover.fail(pod, error)
            return False
        return True

    async def _remove_when_idle(self, pod: Pod) -> None:
        """A pod that wakes while its budget holds it starts its wait afresh."""
        while not (self._is_idle(pod) and await self._remover.insist(pod, lambda: self._is_idle(pod))):
            view = self.monitor.fleet().by_name.get(pod.spec.node_name)
            if not (view and any(each.uid == pod.uid and uses_a_card(each, view) for each in view.pods)):
                # The watch may only be late, so the server is asked.
                current = await read_again(self.api, pod)
                if current is None or current.terminating:
                    return
                if current.finished and await self._remover.insist(pod):
                    return
            await asyncio.sleep(self.pace.poll)

    def _is_idle(self, pod: Pod) -> bool:
        wanted = self.options.idle_for
        wanted = self.monitor.settings.thresholds.idle_after if wanted is None else wanted
        quiet = idle_seconds(pod, self.monitor.fleet().by_name.get(pod.spec.node_name))
        if quiet and quiet >= wanted:
            return True
        state = "its use is unknown" if quiet is None else "it is quiet" if quiet else "it is in use"
        self.say(pod.key, f"waiting for {span(wanted)} of idleness: {state}")
        return False

    async def _await_successor(self, pod: Pod, successors: Successors) -> None:
        while True:
            new = successors.of(pod, self.monitor.fleet())
            if new is not None and new.spec.node_name in self._closed:
                raise GputopError(f"its replacement {new.name} came back to {new.spec.node_name}")
            if new is not None and (new.ready or new.finished):
                self.say(pod.key, f"replaced by {new.name}, Ready on {new.spec.node_name}", "good")
                return
            self.say(pod.key, f"is gone; {progress_of(new)}")
            await asyncio.sleep(self.pace.poll)

    def _state(self, code: int) -> list[str]:
        if not code:
            return []
        lines = self._remover.left(fate.pod for fate in self._fates) or ["No pod was removed."]
        if self._closed:
            undo = self.command_for("uncordon", *self._closed)
            lines.append(f"Still cordoned: {names(self._closed)}. To undo that: {undo}")
        return lines


def _summary(plan: DrainPlan) -> str:
    counts = Counter(fate.outcome for fate in plan.fates)
    parts = ", ".join(f"{counts[outcome]} {text}" for outcome, text in _COUNTED.items() if counts[outcome])
    unsafe = any(counts[outcome] for outcome in ("harmed", "pending", "lost", "job_fails"))
    return (
        f"{'Not safe. ' if unsafe else ''}{plural(len(plan.fates), 'pod')} to remove{parts and ': '}{parts}."
    )
