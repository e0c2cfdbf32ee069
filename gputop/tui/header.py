"""The lines above and below the pages: the title, the targets, notices, the tabs and the key hints."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from textual.binding import Binding, BindingType

from gputop.model.fleet import PAST_SOURCE_NAMES, Fleet
from gputop.model.severity import Severity
from gputop.model.snapshot import Verdict
from gputop.slo.gpu_targets import goal_of
from gputop.tui.keys import MAIN_KEYS, Hint, Keys, hint, hints, remapped, tab_title
from gputop.tui.lines import Line, Span, joined, shorten, spread, width_of
from gputop.util.text import plural
from gputop.util.units import format_duration, percent

VERDICT_MARKS = {"met": Span("✓", "good"), "missed": Span("✗", "bad"), "unknown": Span("?", "dim")}


def _feed_texts(fleet: Fleet) -> list[str]:
    """Say where the readings come from and how old they are, at length and then more briefly."""
    if fleet.loading:
        return [f"loading… {fleet.progress}".rstrip(), "loading…", ""]
    feed = re.sub(r"(\d+)/(\d+)$", r"\1 of \2 nodes", fleet.feed)
    if fleet.age_seconds is None:
        return [feed, fleet.feed, ""]
    age = format_duration(fleet.age_seconds)
    if fleet.past:
        return [f"{feed}, then {age} old", feed, fleet.feed, ""]
    return [f"{feed}, read {age} ago", f"{feed}, {age} old", feed, fleet.feed, ""]


def _counts(fleet: Fleet) -> list[Span]:
    """Render how many alerts are firing and how many pods are Pending, where there are any."""
    parts = []
    if alerts := fleet.alerts:
        role = "bad" if any(alert.severity == Severity.ERROR for alert in alerts) else "warn"
        parts.append([Span(plural(len(alerts), "alert"), role, "page('alerts')")])
    if fleet.pending:
        parts.append([Span(f"{len(fleet.pending)} Pending", "warn", "page('waiting')")])
    return joined(parts)


def title_line(fleet: Fleet, flags: Sequence[str], width: int) -> Line:
    """Render the first line: the context, the `flags` as badges, the feed, and what needs attention."""
    name = [Span(" DEMO ", "badge")] if fleet.demo else []
    if fleet.context and not (fleet.demo and fleet.context == "demo"):
        name = joined([[Span(shorten(fleet.context, max(width // 3, 20)), "strong", "contexts")], name])
    state = [
        [Span(" gputop", "key")],
        name,
        [Span(" PAST ", "alarm", "now"), Span(f" from {PAST_SOURCE_NAMES[fleet.past]}", "warn")]
        if fleet.past
        else [],
        [] if fleet.connected else [Span(" DISCONNECTED ", "alarm")],
        *([Span(f" {flag} ", "badge")] for flag in flags),
    ]
    counts = [*_counts(fleet), Span(" ")]
    for feed in _feed_texts(fleet):
        left = joined([*state, [Span(feed, "dim")]])
        if width_of(left) + width_of(counts) < width:
            break
    return spread(left, counts, width)


class _Words(NamedTuple):
    """A target's state, as the header says it."""

    full: str
    short: str
    goal: str = ""


def _utilization_words(verdict: Verdict) -> _Words:
    if verdict.value is None:
        return _Words("GPU use unknown", "use unknown")
    busy = verdict.summary.partition(" (")[0]
    return _Words(f"GPUs {busy} busy", f"GPUs {busy} busy", f"goal over {percent(verdict.min)}")


def _sessions_words(verdict: Verdict) -> _Words:
    if verdict.state == "unknown":
        return _Words("sessions per GPU unknown", "sessions unknown")
    limit = verdict.max or 0
    if verdict.state == "missed" and (verdict.value or 0) <= limit:
        return _Words("too many sessions per GPU", "a GPU is crowded", f"goal {goal_of(verdict)}")
    most = f"{limit if verdict.value is None else verdict.value:g}"
    return _Words(f"up to {most} sessions per GPU", f"≤{most} sessions/GPU", f"goal {goal_of(verdict)}")


def _oom_words(verdict: Verdict) -> _Words:
    if verdict.value is None:
        return _Words("OOM kills unknown", "OOM unknown")
    kills = plural(round(verdict.value), "OOM kill") if verdict.value else "no OOM kill"
    window = format_duration(verdict.window_seconds)
    if verdict.state == "unknown":
        watched = f"watched {format_duration(verdict.covered_seconds)} of {window}"
        return _Words(f"{kills} so far", f"{kills} yet", watched)
    return _Words(f"{kills} in {window}", kills, f"goal {verdict.max or 0:g}")


def _scheduling_words(verdict: Verdict) -> _Words:
    if verdict.state == "unknown":
        return _Words("scheduling time unknown", "wait unknown")
    if verdict.value is None:
        return _Words("no pod waits to be scheduled", "no pod waits")
    wait = format_duration(verdict.value)
    return _Words(f"scheduling takes {wait}", f"pods wait {wait}", f"goal {verdict.max or 0:g} s")


_WORDS = {
    "utilization": _utilization_words,
    "sessions": _sessions_words,
    "oom": _oom_words,
    "scheduling": _scheduling_words,
}


def _target(verdict: Verdict, brevity: int) -> Line:
    """Render one target. `brevity` 0 gives every goal, 1 those of unmet targets, 2 none and 3 fewer words."""
    words, fewer_words, goal = _WORDS[verdict.name](verdict)
    has_goal = goal and (brevity == 0 or (brevity == 1 and verdict.state != "met"))
    return [
        VERDICT_MARKS[verdict.state],
        Span(
            f" {words if brevity < 3 else fewer_words}",
            {"missed": "bad", "met": "strong"}.get(verdict.state, ""),
            "page('targets')",
        ),
        Span(f" ({goal})" if has_goal else "", "dim"),
    ]


def targets_line(fleet: Fleet, width: int) -> Line:
    """Render the targets, in as much detail as fits."""
    for brevity in range(4):
        parts = (_target(verdict, brevity) for verdict in fleet.targets if verdict.name in _WORDS)
        line = [Span(" "), *joined(parts, "   " if brevity < 3 else "  ")]
        if width_of(line) <= width:
            break
    return line


def notice_line(fleet: Fleet, width: int, keymap: Mapping[str, str] = {}) -> Line:
    """Render the first notice, how many more there are, and the key that shows them."""
    key, _, action = hint(MAIN_KEYS["notices"], keymap)
    more = f" +{len(fleet.notices) - 1} more" if len(fleet.notices) > 1 else " read"
    right = [Span(f"  {key}", "key", action), Span(more + " ", "dim", action)]
    room = width - width_of(right)
    text = " ! " + fleet.notices[0].replace("\n", " ")
    shown = text if len(text) < room else text[: room - 2] + "…"
    return spread([Span(shown, "warn" if fleet.connected else "bad", action)], right, width)


def tabs_line(
    pages: Sequence[str], current: str, state: str, width: int, keymap: Mapping[str, str] = {}
) -> Line:
    """Render the tabs, with `state` (the filter and the number of marked rows) on the right."""

    def tab(name: str, padding: str, *, is_short: bool = False) -> Line:
        key, _, action = hint(MAIN_KEYS[f"view.{tab_title(name)}"], keymap)
        title = "ns" if is_short and name == "namespaces" else tab_title(name)
        return [
            Span(
                f"{padding}{key} {title}{padding}",
                "key reverse" if name == current else "dim",
                action,
            )
        ]

    room = width - (len(state) + 2 if state else 0)
    layouts = (
        joined([tab(name, " ") for name in pages], ""),
        joined([tab(name, "") for name in pages], " "),
        joined([tab(name, "", is_short=True) for name in pages], " "),
    )
    # The filter and the marks matter more than the other tabs.
    line = next((line for line in layouts if width_of(line) <= room), tab(current, " "))
    return spread(line, [Span(state + " ", "warn")], width)


def past_keys(keys: Keys) -> Keys:
    """Return a page's hints for the past: the keys that move the time, and its own that still work."""
    moves = hints("time.back", "time.forward", "time.now", "time.play", "time.next_event", "time.go")
    return (
        *moves,
        *(each for each in keys if each in hints("open", "why")),
        *hints("time.previous_event", "time.rewind", "time.skip"),
    )


def footer_line(keys: Keys, bindings: Sequence[BindingType], keymap: Mapping[str, str], width: int) -> Line:
    """Render the app's `keys` that matter on a page, and its own `bindings`, which are dropped later."""
    own = [
        (*hint(binding, keymap)[:2], f"page_key({binding.action!r})")
        for binding in bindings
        if isinstance(binding, Binding) and binding.show
    ]
    usual, general = remapped(keys, keymap), remapped(hints("filter", "commands"), keymap)
    help_key, quit_key = remapped(hints("help", "quit"), keymap)
    by_need = [help_key, *usual[:3], *own, quit_key, *usual[3:], *general]
    return keys_line([*usual, *own, *general, help_key, quit_key], width, by_need)


def keys_line(keys: Sequence[Hint], width: int, by_need: Sequence[Hint] = ()) -> Line:
    """Render the key hints. Each of `keys` is a key, its label and the action that a click runs.

    Hints that do not fit are dropped from the end of `by_need`. By default, the last two keys go last.
    """
    parts = {
        (key, word, action): [Span(key, "key", action), Span(f" {word}", "dim", action)]
        for key, word, action in keys
    }
    for least_needed in reversed((by_need or [*keys[-2:], *keys[:-2]])[1:]):
        if width_of(joined(parts.values())) >= width:
            del parts[least_needed]
    return [Span(" "), *joined(parts.values())]
