"""The lines above and below the pages: the title, the targets, notices, the tabs and the key hints."""

from collections.abc import Sequence

from gputop.model.fleet import Fleet
from gputop.model.snapshot import Verdict
from gputop.slo.gpu_targets import TITLES, goal_of
from gputop.tui.lines import Line, Span, joined, shorten, spread, width_of
from gputop.util.units import DASH, format_duration

VERDICT_MARKS = {"met": Span("✓", "good"), "missed": Span("✗", "bad"), "unknown": Span("?", "dim")}
_SHORT_TITLES = {"utilization": "Util", "sessions": "Sess", "scheduling": "Sched"}
_TAB_TITLES = {"waiting": "pending"}


def title_line(fleet: Fleet, flags: Sequence[str], width: int) -> Line:
    """Render the first line: the context, the `flags` as badges, and the feed with the age of its data."""
    age = fleet.age_seconds
    if fleet.loading:
        feed = "loading…"
    elif age is None:
        feed = fleet.feed
    else:
        feed = f"{fleet.feed}, {format_duration(age)} old"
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
    """Render one target. `brevity` runs from 0, the full text, to 3, the shortest."""
    title = TITLES.get(verdict.name, verdict.name)
    summary = verdict.summary or DASH
    if brevity >= 1:
        summary = summary.partition(" (")[0].removesuffix(" GPUs")
    if brevity >= 2:
        title = _SHORT_TITLES.get(verdict.name, title)
    return [
        Span(f"{title} ", "dim", "page('targets')"),
        Span(f"{summary} ", "bad" if verdict.state == "missed" else "strong", "page('targets')"),
        VERDICT_MARKS[verdict.state],
        Span(f" {goal_of(verdict)}" if brevity < 3 else "", "dim"),
    ]


def targets_line(fleet: Fleet, width: int) -> Line:
    """Render the targets and the number of Pending pods, in as much detail as fits."""
    count = str(len(fleet.pending)) if fleet.context and (fleet.pending or not fleet.loading) else DASH
    pending = [Span("Pending ", "dim", "page('waiting')"), Span(count, "warn" if fleet.pending else "strong")]
    for brevity in range(4):
        parts = [*(_target(verdict, brevity) for verdict in fleet.targets), pending]
        line = [Span(" "), *joined(parts, "   " if brevity < 2 else "  ")]
        if width_of(line) <= width:
            break
    return line


def notice_line(fleet: Fleet, width: int) -> Line:
    """Render the first notice, and how many more there are."""
    more = f" +{len(fleet.notices) - 1} more" if len(fleet.notices) > 1 else " read"
    hint = [Span("  !", "key", "notices"), Span(more + " ", "dim", "notices")]
    room = width - width_of(hint)
    text = " ! " + fleet.notices[0].replace("\n", " ")
    shown = text if len(text) < room else text[: room - 2] + "…"
    return spread([Span(shown, "warn" if fleet.connected else "bad", "notices")], hint, width)


def tab_title(page: str) -> str:
    """Return the name that users see for the page with the id `page`."""
    return _TAB_TITLES.get(page, page)


def tabs_line(pages: Sequence[str], current: str, state: str, width: int) -> Line:
    """Render the tabs, with `state` (the filter and the number of marked rows) on the right."""
    tabs = []
    for number, name in enumerate(pages, 1):
        role = "key reverse" if name == current else "dim"
        tabs.append([Span(f" {number} {tab_title(name)} ", role, f"page('{name}')")])
    line = joined(tabs, "")
    if width_of(line) + len(state) + 2 > width:
        # The filter and the marks matter more than the other tabs.
        line = tabs[pages.index(current)]
    return spread(line, [Span(state + " ", "warn")], width)


def keys_line(keys: Sequence[tuple[str, str, str]], width: int) -> Line:
    """Render the key hints. Each of `keys` is a key, its label and the action that a click runs.

    Hints that do not fit are dropped from the right, but the last one always stays.
    """
    parts = [[Span(key, "key", action), Span(f" {word}", "dim", action)] for key, word, action in keys]
    while len(parts) > 1 and width_of(joined(parts)) >= width:
        del parts[-2]
    return [Span(" "), *joined(parts)]
