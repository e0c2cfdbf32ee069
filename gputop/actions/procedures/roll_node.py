"""Rolling one node: cordon, drain, run the command, wait until the node is back, uncordon."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from gputop.actions.context import ActionContext
from gputop.actions.procedures.node_work import LeaseAndTaints, NodeGoneError, NodeWork
from gputop.actions.results import Reason
from gputop.actions.shell_command import run_for_node
from gputop.model.k8s.objects import Node
from gputop.model.severity import Severity
from gputop.pools.options import RollOptions
from gputop.pools.records import (
    ROLL_ANNOTATION,
    RollRecord,
    digest_of,
    encode,
    roll_record,
)
from gputop.pools.reload import plugin_not_ready
from gputop.pools.roll_plan import Roll, gpus_not_back, has_rebooted, not_back_because, slices_to_expect
from gputop.util.errors import GputopError
from gputop.util.units import format_duration

DROPPED_CODES = (255, 129, 137, 141, 143)
"""What ssh exits with when its connection drops, or when the shutdown ends the remote command."""


class NodeRoller(NodeWork):
    """Takes one node through a roll, from where an interrupted run left it."""

    def __init__(
        self, context: ActionContext, roll: Roll, node: Node, options: RollOptions, held: LeaseAndTaints
    ) -> None:
        super().__init__(context, "roll", node, held)
        self._roll, self._options = roll, options
        self._last_line = ""

    async def roll(self, *, is_last: bool) -> Reason:
        context, options = self.context, self._options
        node = await self.read()
        record = self._record_for(node)
        if await self._is_command_due(node, record):
            node = await self.read()
            record = replace(
                record, state="draining", cordoned_by=await self.claim_cordon(node, record.cordoned_by)
            )
            await self._save(record)
            await self.drain(node, replace(options, reason=options.reason or "roll"))
            if context.is_dry_run:
                return "rolled"
            record = replace(record, state="running", boot_id=(await self.read()).status.node_info.boot_id)
            await self._save(record)
            await self._run_command(record)
        elif node.spec.unschedulable:
            await self.claim_cordon(node, record.cordoned_by)
        # A node that the command has made to vanish must stop the roll, unless it registers again.
        with suppress(NodeGoneError):
            await self._save(replace(record, state="waiting"))
        await self._await_return(record)
        await self.reopen(record.cordoned_by)
        await self._save(replace(record, state="last" if is_last else "rolled"))
        await context.record(node, "Rolled", "Rolled and rebooted" if options.reboot else "Rolled")
        return "rolled"

    async def _save(self, record: RollRecord) -> None:
        await self.annotate(ROLL_ANNOTATION, encode(record))

    def _record_for(self, node: Node) -> RollRecord:
        """Return this roll's record of the node. An unfinished one of any roll knows what the node had."""
        context, roll = self.context, self._roll
        record = RollRecord(
            selector=roll.selector,
            nodes_digest=roll.nodes_digest,
            command_digest=digest_of(self._options.run),
            total=len(roll.nodes),
            by=context.user,
            at=context.clock.utc_now().replace(microsecond=0),
            state="draining",
            capacity=slices_to_expect(node),
            gpus=len(self.view().gpus),
        )
        if not ((earlier := roll_record(node)) and earlier.is_unfinished):
            return record
        if roll.restart:
            return replace(record, cordoned_by=earlier.cordoned_by)
        is_resumed = bool(roll.records([self.planned])) and earlier.command_digest == record.command_digest
        return replace(
            record,
            state=earlier.state if is_resumed else "draining",
            boot_id=earlier.boot_id,
            capacity=earlier.capacity,
            gpus=earlier.gpus,
            cordoned_by=earlier.cordoned_by,
        )

    async def _is_command_due(self, node: Node, record: RollRecord) -> bool:
        """Whether the command has yet to do its work. If that is unknown, it is run again."""
        if record.state == "draining":
            return True
        if not self._options.reboot:
            return record.state == "running"

        async def no_sign() -> str:
            current = await self.read()
            is_rebooting = has_rebooted(current, record) or not current.ready
            return "" if is_rebooting else "the interrupted run may have begun a reboot"

        return bool(await self.wait_at_most(no_sign, self.context.timeouts.notice))

    async def _run_command(self, record: RollRecord) -> None:
        options, name = self._options, self.planned.name
        if self.context.monitor.demo:
            self.say("is simulated, so the command is not run")
            return
        self.say("running the command")
        try:
            async with asyncio.timeout(options.node_timeout or None):
                code = await run_for_node(options.run, name, self._show_output)
        except TimeoutError:
            raise GputopError(
                f"the command did not end within {format_duration(options.node_timeout)}"
            ) from None
        if options.reboot and (code if code >= 0 else 128 - code) in DROPPED_CODES:
            self.say(f"the command exited with {code}, as when a reboot drops its connection")
        elif code:
            await self._save(replace(record, state="draining"))
            raise GputopError(f"the command exited with {code}")

    def _show_output(self, line: str) -> None:
        self._last_line = line
        self.say(f"| {line}", Severity.MUTED)

    async def _await_return(self, record: RollRecord) -> None:
        context, options = self.context, self._options

        async def not_back() -> str:
            try:
                node = await self.read()
            except NodeGoneError as error:
                return str(error)
            if options.reboot and node.ready and not has_rebooted(node, record) and self._last_line:
                return f"it has not rebooted. The command's last line was: {self._last_line}"
            problem = not_back_because(node, record, reboots=options.reboot)
            return problem or plugin_not_ready(await self.pods()) or gpus_not_back(self.view(), record)

        async def not_read() -> str:
            is_fresh = (view := self.view()).gpus and (view.read_at or 0) >= back_at
            return "" if is_fresh or not record.gpus else "there is no new reading of its GPUs"

        if not (options.reboot or context.monitor.demo):
            # A kubelet takes some seconds to report what the command has done to the plugin.
            self.say("waiting: the kubelet has yet to report")
            await context.clock.sleep(context.timeouts.report)
        await self.wait_until(not_back, options.node_timeout)
        back_at = context.clock.monotonic()
        if problem := await self.wait_at_most(not_read, context.timeouts.notice):
            self.say(f"has its slices back, but {problem}", Severity.WARNING)
        await self.wait_until(not_back, options.node_timeout)
