"""The cordon and uncordon actions: mark nodes as unschedulable or schedulable."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from gputop.actions.base import Action, uninterrupted
from gputop.actions.find_objects import find_nodes
from gputop.actions.preview import FAILED, Preview
from gputop.actions.rbac import node_permissions
from gputop.feeds.monitor import Monitor
from gputop.kube.writes import set_cordon
from gputop.model.base import Record
from gputop.model.k8s.cordon import CORDON_ANNOTATION, CordonRecord, cordon_note, cordon_record
from gputop.model.k8s.objects import Node
from gputop.model.severity import Severity
from gputop.render.table import Row, Table
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural, printable


class CordonOptions(Record, frozen=True, kw_only=True):
    """The options of a cordon. Each field is the flag of that name."""

    reason: str = ""


class UncordonOptions(Record, frozen=True, kw_only=True):
    """The options of an uncordon. Each field is the flag of that name."""

    force: bool = False


async def cordon(action: Action[Any], node: Node, reason: str) -> Node | None:
    """Mark the node as unschedulable, and record who did it and why.

    Return the node with that record, as `uncordon` needs it, or None if it was already cordoned.
    """
    record = CordonRecord(
        action.user, action.clock.utc_now().replace(microsecond=0), printable(reason).strip()
    )
    if not await set_cordon(action.api, node, record, dry_run=action.is_dry_run):
        action.say(f"node/{node.name}", "already cordoned", Severity.MUTED)
        return None
    action.say(f"node/{node.name}", "cordoned", Severity.OK)
    await action.record(node, "Cordoned", f"Cordoned ({record.reason})" if record.reason else "Cordoned")
    return replace(node, metadata=replace(node.metadata, annotations={CORDON_ANNOTATION: record.encode()}))


async def uncordon(action: Action[Any], node: Node) -> None:
    """Mark the node as schedulable."""
    if await set_cordon(action.api, node, None, dry_run=action.is_dry_run):
        action.say(f"node/{node.name}", "uncordoned", Severity.OK)
        await action.record(node, "Uncordoned", "Uncordoned")
    else:
        action.say(f"node/{node.name}", "already uncordoned", Severity.MUTED)


class Cordon(Action[CordonOptions | UncordonOptions]):
    """The action that cordons or uncordons nodes, depending on the type of its options."""

    def __init__(
        self,
        monitor: Monitor,
        options: CordonOptions | UncordonOptions,
        nodes: Sequence[str] = (),
        selector: str = "",
        **how: Any,
    ) -> None:
        super().__init__(monitor, options, **how)
        self._names = nodes
        self._selector = selector
        self._nodes: list[Node] | None = None
        self._todo: list[Node] = []

    async def _plan(self) -> Preview:
        cordoning = isinstance(self.options, CordonOptions)
        if self._nodes is None:
            self._nodes = await find_nodes(self.api, self._names, self._selector)
        rows = [self._row(node) for node in self._nodes]
        self._todo = [node for node, row in zip(self._nodes, rows, strict=True) if not row.severity]
        verb = "cordon" if cordoning else "uncordon"
        names = [node.name for node in self._nodes]
        preview = Preview(
            title=f"{verb.capitalize()} {name_list(names) or self._selector}",
            summary=f"{plural(len(self._todo), 'node')} to {verb}."
            if names
            else "No node matches the selector.",
            command=self._command(verb, *(["-l", self._selector] if self._selector else names)),
            tables=[Table(("NODE", "CHANGE"), rows)],
            writes=bool(self._todo),
        )
        return await self._checked(preview, node_permissions(node.name for node in self._todo), self._todo)

    def _row(self, node: Node) -> Row:
        subject, note = f"node/{node.name}", cordon_note(node)
        if isinstance(self.options, CordonOptions):
            if node.spec.unschedulable:
                return Row((subject, f"already cordoned {note}".strip()), Severity.MUTED)
            return Row((subject, "will be unschedulable; its pods stay"))
        if not node.spec.unschedulable:
            return Row((subject, "already uncordoned"), Severity.MUTED)
        record = cordon_record(node)
        if self._selector and record and record.reason and not self.options.force:
            return Row((subject, f"skipped: cordoned {note}. Name it, or use --force"), Severity.WARNING)
        text = f"will be schedulable; was cordoned {note}" if note else "will be schedulable"
        return Row((subject, text))

    async def _run(self) -> int:
        code = 0
        for node in self._todo:
            try:
                if isinstance(self.options, CordonOptions):
                    await uninterrupted(cordon(self, node, self.options.reason))
                else:
                    await uninterrupted(uncordon(self, node))
            except GputopError as error:
                self.say(f"node/{node.name}", f"failed: {error}", Severity.ERROR)
                code = FAILED
        return code
