"""The columns and panels that several pages share."""

import math
import textwrap
from collections.abc import Callable, Sequence

from gputop.model.fleet import NodeView
from gputop.model.graph_history import GRAPH_METRICS, GraphMetric
from gputop.model.hardware import short_model
from gputop.model.readings import MigInstance, Vgpu
from gputop.model.settings import Thresholds
from gputop.model.severity import Severity, rank
from gputop.model.sharing.modes import SharingMode
from gputop.model.snapshot import Gpu, ProcessUse
from gputop.render.notes import Note, gpu_notes, limit_of, other_memory, worst_first
from gputop.render.pod_rows import PodRow
from gputop.tui.columns import REST, Column, Row, number_column, text_column
from gputop.tui.glyphs import SLICE_MARKS, gauge, graph, notes_line, pod_colour, stacked_memory
from gputop.tui.lines import Line, Span, joined, rule, shorten, width_of
from gputop.tui.view_context import ViewContext
from gputop.util.text import printable
from gputop.util.units import DASH, format_bytes, format_count, gib, percent

FIGURE_TITLES: dict[GraphMetric, str] = {"gpu": "GPU", "vram": "VRAM", "encoder": "ENC"}
FIGURE_ROLES: dict[GraphMetric, str] = {"gpu": "good", "vram": "info", "encoder": "pod2"}


def wrapped(text: str, width: int, role: str = "") -> list[Line]:
    return [[Span(" " + line, role)] for line in textwrap.wrap(printable(text), max(width - 2, 10))]


def ratio_column(
    figure: GraphMetric, ratio: Callable[[Row], float | None], most: int, least: int = 4
) -> Column[Row]:
    def cell(row: Row, width: int) -> Line:
        return gauge(ratio(row), percent(ratio(row)), width, 4, FIGURE_ROLES[figure])

    return Column(FIGURE_TITLES[figure], least, cell, ratio, most, right=True)


def memory_column(
    amounts: Callable[[Row], tuple[float | None, float | None]], full: Callable[[Row], float]
) -> Column[Row]:
    """Used and usable bytes, and the fill above which they are trouble."""

    def fill(row: Row) -> float | None:
        used, usable = amounts(row)
        return used / usable if used is not None and usable else None

    def cell(row: Row, width: int) -> Line:
        used, usable = amounts(row)
        label = DASH if used is None else f"{gib(used)}/{gib(usable)}"
        return gauge(
            fill(row), label, width, 9, "bad" if (fill(row) or 0) > full(row) else FIGURE_ROLES["vram"]
        )

    return Column("VRAM GiB", 9, cell, fill, 22, right=True)


def notes_column(notes: Callable[[Row], Sequence[Note]], least: int, drop: int) -> Column[Row]:
    def gravity(row: Row) -> int:
        return sum(100 ** (rank(Severity.INFO) - rank(note.severity)) for note in notes(row))

    return Column("NOTE", least, lambda row, _: notes_line(notes(row)), gravity, REST, drop)


def _pod_name(row: PodRow, width: int) -> Line:
    mark = SLICE_MARKS[row.use.state] if row.use.holds_slice else "·"
    return [
        Span(mark + " ", pod_colour(row.gpu, row.use) if row.gpu else "dim"),
        Span(shorten(row.use.key, width - 2)),
    ]


def _pod_memory(row: PodRow, width: int) -> Line:
    use = row.use
    role = (
        "dim"
        if use.memory_used_bytes is None
        else "bad"
        if use.over_budget_bytes and use.budget_kind == "explicit"
        else ""
    )
    return [Span(gib(use.memory_used_bytes), role), Span(f" /{gib(use.memory_budget_bytes):>5}", "dim")]


def _slices_on_card(row: PodRow) -> str:
    if row.use.mig is None:
        return row.slices
    return f"mig{row.use.mig}:{row.slices}".removesuffix(":whole")


def pod_columns(*, with_node: bool) -> list[Column[PodRow]]:
    places: list[Column[PodRow]] = [
        text_column("NODE", 9, lambda row: row.view.name, most=32),
        text_column("CARD", 6, lambda row: row.card, most=8, drop=3),
    ]
    return [
        Column("POD", 18, _pod_name, lambda row: f"  {row.use.key}", 48, snug=True),
        *(places if with_node else ()),
        text_column(
            "SLICE",
            6,
            lambda row: row.slices if with_node else _slices_on_card(row),
            most=12,
            drop=2,
        ),
        ratio_column("gpu", lambda row: row.use.utilization_ratio, 4),
        Column("GiB / BUDGET", 13, _pod_memory, lambda row: row.use.memory_used_bytes, right=True),
        ratio_column("encoder", lambda row: row.use.encoder_utilization_ratio, 4),
        number_column("FPS", 4, lambda row: row.use.encoder_fps, format_count, drop=4),
        number_column(
            "LATENCY", 8, lambda row: row.use.encoder_latency_seconds, lambda s: f"{s * 1000:.0f} ms", drop=5
        ),
        notes_column(lambda row: row.notes, 20, 1),
    ]


def pod_text(row: PodRow) -> str:
    return " ".join((row.use.key, row.view.name, *(note.text for note in row.notes)))


def pod_identity(row: PodRow) -> tuple[str, str, str]:
    return row.use.namespace, row.use.name, row.use.uid or (row.pod.uid if row.pod else "")


ProcessRow = tuple[str, ProcessUse]
"""The owner, and the process."""

PROCESS_COLUMNS: list[Column[ProcessRow]] = [
    number_column("PID", 7, lambda row: row[1].pid, format_count),
    text_column("PROCESS", 10, lambda row: row[1].name or DASH, most=16),
    text_column("OWNER", 14, lambda row: row[0], most=48),
    text_column("CONTAINER", 10, lambda row: row[1].container or DASH, most=20, drop=2),
    text_column("KIND", 8, lambda row: "+".join(row[1].kinds), most=16, drop=1),
    number_column("GPU", 4, lambda row: row[1].utilization_ratio, percent),
    number_column("VRAM", 9, lambda row: row[1].memory_used_bytes, format_bytes),
    number_column("ENC", 4, lambda row: row[1].encoder_utilization_ratio, percent),
    text_column(
        "STREAMS",
        20,
        lambda row: ", ".join(
            f"{one.codec or one.kind} {one.width}×{one.height} {one.fps:.0f} fps" for one in row[1].streams
        ),
        most=REST,
        drop=3,
    ),
]


def process_rows(gpu: Gpu) -> list[ProcessRow]:
    return [
        *((use.key, process) for use in gpu.pods for process in use.processes),
        *(("host", process) for process in gpu.host_processes),
        *(("unattributed", process) for process in gpu.unattributed_processes),
    ]


def gpu_title(view: NodeView, gpu: Gpu) -> list[Span]:
    facts = [
        short_model(gpu.model),
        gpu.sharing if gpu.sharing not in (SharingMode.NONE, SharingMode.UNKNOWN) else "",
    ]
    facts += ["vGPU guest"] if gpu.virtualization == "vgpu_guest" else []
    return joined(
        [[Span(f"{view.name} · {gpu.title}", "strong")], *([Span(fact, "dim")] for fact in facts if fact)],
        " · ",
    )


def gpu_rule(view: NodeView, gpu: Gpu, view_context: ViewContext, width: int) -> Line:
    """The card's name, and small graphs of its last minutes."""
    points, now = max(min((width - 64) // 3, 24), 6), view_context.fleet.monotonic
    small = [
        [Span(FIGURE_TITLES[figure] + " ", "dim"), Span(graph(values, 1)[0], FIGURE_ROLES[figure])]
        for figure in GRAPH_METRICS
        if set(values := view_context.history.series(view.name, figure, now, points, uuid=gpu.uuid, stride=6))
        != {None}
    ]
    return rule(gpu_title(view, gpu), width, joined(small))


def gpu_memory(view: NodeView, gpu: Gpu, view_context: ViewContext, width: int) -> list[Line]:
    """The stacked bar, then whatever else there is to say of the card."""
    label = (
        f" {gib(gpu.memory_used_bytes)}/{gib(gpu.memory_usable_bytes)} GiB "
        if gpu.fill_ratio is not None
        else ""
    )
    lines: list[Line] = [
        [Span("   VRAM ", "dim"), *stacked_memory(gpu, width - 8 - 15), Span(label.rjust(15))]
    ]
    parts = []
    if gpu.utilization_ratio is None and gpu.engine_activity_ratio is not None and not gpu.instances:
        parts.append(f"no utilisation; engine activity is {percent(gpu.engine_activity_ratio)}")
    notes = worst_first(gpu_notes(view, gpu, view_context.thresholds))
    if said := notes_line(
        [*notes, *(Note(Severity.INFO, part) for part in (*parts, other_memory(gpu)) if part)]
    ):
        lines.append([Span(" " * 8), *said])
    return lines + _partitions(gpu, width)


def _partitions(gpu: Gpu, width: int) -> list[Line]:
    """A card's MIG instances or vGPUs, as many to a line as fit."""
    named: list[tuple[str, str, MigInstance | Vgpu]] = [
        (f"MIG {one.id:<2} {one.profile}", f"{percent(one.activity_ratio):>4} active  ", one)
        for one in sorted(gpu.instances, key=lambda one: one.id)
    ]
    named += [(f"vGPU {one.profile.removeprefix('NVIDIA ')}", "", one) for one in gpu.vgpus]
    widest = max((len(name) for name, _, _ in named), default=0)
    cells = [
        [
            Span(name.ljust(widest + 1), "dim"),
            Span(f"{activity}{gib(one.memory_used_bytes):>4}/{gib(one.memory_total_bytes):<4} GiB"),
        ]
        for name, activity, one in named
    ]
    across = max((width - 5) // (max(map(width_of, cells), default=0) + 3), 1)
    return [[Span(" " * 8), *joined(cells[at : at + across], " │ ")] for at in range(0, len(cells), across)]


def full_above(view: NodeView, gpus: Sequence[Gpu], own: Thresholds) -> float:
    """The fill that is trouble for these cards together; none where their holders may fill them."""
    return math.inf if all(gpu.may_fill for gpu in gpus) else limit_of(view, "memory_full", own)
