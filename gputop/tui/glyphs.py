"""Small pictures made of characters: bars, graphs, slices and stacked memory. Each reads without colour."""

from collections.abc import Iterable, Sequence

from gputop.model.inventory import SliceCount
from gputop.model.severity import Severity
from gputop.model.snapshot import Gpu, PodUse
from gputop.render.notes import Note
from gputop.tui.lines import POD_COLOURS, SEVERITY_ROLES, Span, fit, joined, shorten
from gputop.util.units import DASH

_LEVELS = " ▁▂▃▄▅▆▇█"
SLICE_MARKS = {"active": "■", "idle": "▨", "unknown": "▣", "free": "□", "unhealthy": "✗"}
_NOTE_MARKS = {Severity.ERROR: "✗ ", Severity.WARNING: "! "}


def gauge(ratio: float | None, label: str, width: int, label_width: int, role: str) -> list[Span]:
    """A bar and its figure. In a narrow column the figure stands alone."""
    cells = width - label_width - 1
    figure = fit(
        [Span(label, "dim" if label == DASH else role if role == "bad" else "")], label_width, right=True
    )
    if cells < 3 or ratio is None:
        return fit(figure, width, right=True)
    whole, part = divmod(round(min(max(ratio, 0), 1) * cells * 2), 2)
    bar = "━" * whole + "╸" * part
    return [Span(bar, role), Span("·" * (cells - len(bar)), "track"), Span(" "), *figure]


def graph(values: Sequence[float | None], height: int) -> list[str]:
    """Rows from the top. A measured 0 is a thin line, and unknown is blank."""
    levels = [0 if value is None else max(round(value * height * 8), 1) for value in values]
    return [
        "".join(_LEVELS[min(max(level - row * 8, 0), 8)] for level in levels)
        for row in reversed(range(height))
    ]


def slice_gauge(slices: SliceCount | None, width: int) -> list[Span]:
    if slices is None or not slices.capacity:
        return fit([Span(DASH, "dim")], width, right=True)
    label = f"{DASH if slices.used is None else slices.used}/{slices.allocatable}"
    room = width - max(len(label), 5) - 1
    if room < 4 or slices.used is None:
        return fit([Span(label)], width, right=True)
    cells = min(room, slices.capacity)
    bad = -(-(slices.capacity - min(slices.allocatable, slices.capacity)) * cells // slices.capacity)
    # Some use never rounds to none, nor a free slice to a full node.
    used = max(round(slices.used * cells / slices.capacity), bool(slices.used))
    used = max(min(used, cells - bad - bool(slices.free)), 0)
    marks = [Span("■" * used, "info"), Span("□" * (cells - used - bad), "dim"), Span("✗" * bad, "bad")]
    return [*marks, *fit([Span(label)], width - cells, right=True)]


def pod_colour(gpu: Gpu, use: PodUse) -> str:
    place = next((number for number, other in enumerate(gpu.pods) if other is use), 0)
    return f"pod{place % POD_COLOURS}"


def slice_map(gpu: Gpu, width: int) -> list[Span]:
    """A mark for each slice, in its holder's colour, with its number and holder where there is room."""
    held = [
        (use.mig or 0, use.slices[nth] if nth < len(use.slices) else -1, use, nth < use.unhealthy_slices)
        for use in gpu.pods
        for nth in range(min(use.slice_count or 0, 1000))
    ]
    count = max(gpu.replicas or 0, len(held))
    if not count or count > width:
        states = [f"{number} {state}" for state, number in gpu.slices.items() if number]
        return [Span(", ".join(states) or DASH, "" if states else "dim")]
    room = width // count - 1
    cells = []
    for _, number, use, unhealthy in sorted(held, key=lambda one: one[:2]):
        mark = SLICE_MARKS["unhealthy" if unhealthy else use.state] + (
            str(number) if number >= 0 and room > 2 else ""
        )
        name = f" {shorten(use.name, room - len(mark) - 1)}" if room - len(mark) > 5 else ""
        cells.append([Span(mark, "bad" if unhealthy else pod_colour(gpu, use)), Span(name)])
    rest = {
        "free": gpu.slices.get("free", 0),
        "unhealthy": gpu.slices.get("unhealthy", 0) - sum(use.unhealthy_slices for use in gpu.pods),
    }
    for state, number in (rest | {"unknown": count - len(held) - sum(rest.values())}).items():
        mark = "?" if state == "unknown" else SLICE_MARKS[state]
        cells += [
            [Span(mark + (f" {state}" if room > 10 else ""), "bad" if state == "unhealthy" else "dim")]
        ] * number
    return joined(cells, " " if room > 0 else "")


def stacked_memory(gpu: Gpu, width: int) -> list[Span]:
    usable = gpu.memory_usable_bytes
    if usable is None or gpu.memory_used_bytes is None:
        return [Span("shared with the host" if gpu.unified_memory else DASH, "dim")]
    parts = [(use.name, use.memory_used_bytes or 0, pod_colour(gpu, use)) for use in gpu.pods]
    parts.sort(key=lambda part: -part[1])
    parts += [
        ("host", gpu.host_memory_bytes or 0, ""),
        ("unattributed", gpu.unattributed_memory_bytes or 0, "dim"),
    ]
    line, total, drawn = [], 0, 0
    for name, amount, role in parts:
        total += amount
        cells = min(round(total / usable * width), width) - drawn
        if cells > 0:
            label = name if len(name) < cells else "…" + name[2 - cells :] if cells > 4 else ""
            line += [span._replace(role=f"{role} reverse") for span in fit([Span("▏" + label)], cells)]
            drawn += cells
    return [*line, Span((" free " if width - drawn > 8 else "").center(width - drawn, "░"), "track")]


def notes_line(notes: Iterable[Note]) -> list[Span]:
    return joined(
        (
            [Span(_NOTE_MARKS.get(severity, "") + text, SEVERITY_ROLES[severity])]
            for severity, text, _ in notes
        ),
        "; ",
    )
