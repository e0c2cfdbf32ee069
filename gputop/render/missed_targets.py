"""What `status` prints about the recent past: the events, and who misses each target."""

from collections.abc import Iterator
from shlex import quote

from gputop.model.fleet import Fleet, FleetEvent
from gputop.model.fleet_events import pods_phrase
from gputop.model.snapshot import Offender
from gputop.render.blocks import Block, Paragraph
from gputop.render.table import Table
from gputop.util.units import DASH, format_duration

_MAX_EVENTS = 10
_MAX_OFFENDERS = 3
_ABOUT_PODS = ("oom", "vram", "scheduling")
"""The kinds of event and the targets whose subject is a pod."""
_MISSED = {
    "utilization": "Utilisation is under its target. The least busy GPUs:",
    "sessions": "Some GPUs have more sessions than the target:",
    "oom": "There are more OOM kills than the target. The latest:",
    "scheduling": "Scheduling is slower than its target. The longest waits:",
}


def show_events_and_misses(fleet: Fleet, namespace: str | None) -> Iterator[Block]:
    """Yield the newest events, then the worst offenders of each missed target with a next step."""

    def is_shown(kind: str, subject: str) -> bool:
        return kind not in _ABOUT_PODS or namespace in (None, subject.partition("/")[0])

    if events := [event for event in fleet.events if is_shown(event.kind, event.subject)][:_MAX_EVENTS]:
        rows = [(each.kind.upper(), _age(each, fleet.now), each.subject, _text(each)) for each in events]
        yield from (Paragraph(), Table(("EVENT", "AGE", "SUBJECT", "MESSAGE"), rows))
    for verdict in fleet.targets:
        worst = [each for each in verdict.offenders if is_shown(verdict.name, each.subject)][:_MAX_OFFENDERS]
        if verdict.state == "missed" and worst and verdict.name in _MISSED:
            yield from (Paragraph(), Paragraph(_MISSED[verdict.name]))
            yield from (Paragraph(f"{each.subject}: {each.detail}", indent=2) for each in worst)
            yield Paragraph(_next_step(verdict.name, worst[0], is_past=bool(fleet.past)), "command", 4)


def _text(event: FleetEvent) -> str:
    return f"{event.message}. On it then: {pods_phrase(event)}" if event.kind == "xid" else event.message


def _age(event: FleetEvent, now: float) -> str:
    return DASH if event.at is None else format_duration(max(now - event.at, 0))


def _next_step(target: str, offender: Offender, *, is_past: bool) -> str:
    if target in _ABOUT_PODS:
        return f"gputop why {quote(offender.subject)}"
    if is_past:
        return f"gputop why {quote('node/' + offender.node)}"
    if target == "sessions":
        return f"gputop doctor {quote(offender.node)}"
    return "gputop rebalance --strategy pack --dry-run"
