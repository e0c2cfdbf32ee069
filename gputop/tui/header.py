"""The lines above and below the pages: who and what is shown, the targets, the tabs and the keys."""

from collections.abc import Sequence

from gputop.model.fleet import Fleet
from gputop.model.snapshot import Verdict
from gputop.slo.gpu_targets import TITLES, goal_of
from gputop.tui.lines import Line, Span, joined, shorten, spread, width_of
from gputop.util.units import DASH, format_duration

VERDICT_MARKS = {"met": Span("✓", "good"), "missed": Span("✗", "bad"), "unknown": Span("?", "dim")}
_SHORT_TITLES = {"utilization": "Util", "sessions": "Sess", "scheduling": "Sched"}


def title_line(fleet: Fleet, flags: Sequence[str], width: int) -> Line:
    age = fleet.age_seconds
    feed = (
        "loading…" if fleet.loading else fleet.feed + ("" if age is None else f", {format_duration(age)} old")
    )
    name = [Span(" DEMO ", "badge")] if fleet.demo else []
    if fleet.context and not (fleet.demo and fleet.context == "demo"):
        name = joined([[Span(shorten(fleet.context, max(width // 3, 20)), "strong", "contexts")], name])
    left = joined(
        [
            [Span(" gputop", "key")],
            name,
            [] if fleet.connected else [Span(" DISCONNECTED ", "alarm")],
            *([Span(f" {flag} ", "badge")] for flag in flags),
            [Span(feed, "dim")],
        ]
    )
    return spread(left, [Span("?", "key", "help"), Span(" help ", "dim", "help")], width)


def _target(verdict: Verdict, brevity: int) -> Line:
    title = TITLES.get(verdict.name, verdict.name)
    summary = verdict.summary or DASH
    if brevity >= 1:
        summary = summary.partition(" (")[0].removesuffix(" GPUs")
    return [
        Span(
            f"{_SHORT_TITLES.get(verdict.name, title) if brevity >= 2 else title} ", "dim", "page('targets')"
        ),
        Span(f"{summary} ", "bad" if verdict.state == "missed" else "strong", "page('targets')"),
        VERDICT_MARKS[verdict.state],
        Span(f" {goal_of(verdict)}" if brevity < 3 else "", "dim"),
    ]


def targets_line(fleet: Fleet, width: int) -> Line:
    count = str(len(fleet.pending)) if fleet.context and (fleet.pending or not fleet.loading) else DASH
    pending = [Span("Pending ", "dim", "page('waiting')"), Span(count, "warn" if fleet.pending else "strong")]
    for brevity in range(4):
        parts = [*(_target(verdict, brevity) for verdict in fleet.targets), pending]
        line = [Span(" "), *joined(parts, "   " if brevity < 2 else "  ")]
        if width_of(line) <= width:
            break
    return line


def notice_line(fleet: Fleet, width: int) -> Line:
    more = f" +{len(fleet.notices) - 1} more" if len(fleet.notices) > 1 else " read"
    hint = [Span("  !", "key", "notices"), Span(more + " ", "dim", "notices")]
    room = width - width_of(hint)
    text = " ! " + fleet.notices[0].replace("\n", " ")
    shown = text if len(text) < room else text[: room - 2] + "…"
    return spread([Span(shown, "warn" if fleet.connected else "bad", "notices")], hint, width)


def tabs_line(pages: Sequence[str], current: str, state: str, width: int) -> Line:
    tabs = [
        [Span(f" {number} {name} ", "key reverse" if name == current else "dim", f"page('{name}')")]
        for number, name in enumerate(pages, 1)
    ]
    line = joined(tabs, "")
    if (
        width_of(line) + len(state) + 2 > width
    ):  # What is filtered or marked matters more than the other tabs.
        line = tabs[pages.index(current)]
    return spread(line, [Span(state + " ", "warn")], width)


def keys_line(keys: Sequence[tuple[str, str, str]], width: int) -> Line:
    """Each is a key, a word and an action. Those before the last give way from the right."""
    parts = [[Span(key, "key", action), Span(f" {word}", "dim", action)] for key, word, action in keys]
    while len(parts) > 1 and width_of(joined(parts)) >= width:
        del parts[-2]
    return [Span(" "), *joined(parts)]
