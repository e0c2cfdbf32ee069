"""The report, for people."""

from collections.abc import Iterator

from gputop.advice.report.build import Report, moment
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.table import Table
from gputop.slo.gpu_targets import TITLES
from gputop.util.units import DASH, format_bytes, format_count, format_duration, percent


def amount(value: float | None, decimals: int = 1) -> str:
    return DASH if value is None else f"{value:.{decimals}f}"


def period_of(report: Report) -> str:
    return (
        f"{moment(report.start)} to {moment(report.end)} UTC ({format_duration(report.seconds)}); "
        f"data for {report.covered_ratio:.1%} of it"
    )


def units_of(report: Report) -> str:
    price = f" Cost is at {report.price.amount:g} a {report.price.per}." if report.price else ""
    return f"Held, active and idle are slice-hours; GPU-h is GPU-hours used.{price}"


def usage_table(report: Report) -> Table:
    header = [report.by.removeprefix("label:").upper(), "PODS", "HELD", "ACTIVE", "IDLE", "GPU-h", "CARD-h"]
    header += ["PEAK VRAM", "kWh", "OOM", *(["COST"] if report.price else [])]
    rows = []
    for row in (*report.rows, report.rest, report.total):
        hours = (
            row.slice_hours_held,
            row.slice_hours_active,
            row.slice_hours_idle,
            row.gpu_hours_used,
            row.card_hours,
        )
        cells = [row.name, format_count(row.pods), *map(amount, hours), format_bytes(row.peak_memory_bytes)]
        rows.append(
            [*cells, amount(row.energy_kwh), format_count(row.oom_kills), amount(row.cost, 2)][: len(header)]
        )
    return Table(header, rows)


def idle_table(report: Report) -> Table:
    rows = [
        (
            one.pod,
            amount(one.slice_hours_idle),
            amount(one.slice_hours_held),
            format_duration(one.longest_quiet_seconds),
        )
        for one in report.idle_holders
    ]
    return Table(("POD", "IDLE", "HELD", "LONGEST SPELL"), rows)


def share(ratio: float | None) -> str:
    """With a decimal, so that a short miss does not read as 100%."""
    return DASH if ratio is None else f"{ratio:.1%}"


def target_table(report: Report) -> Table:
    rows = [(TITLES[one.name], share(one.met_ratio), percent(one.judged_ratio)) for one in report.targets]
    return Table(("TARGET", "MET", "PERIOD JUDGED"), rows)


def show_report(report: Report) -> Iterator[Block]:
    yield from demo_mark(report.demo)
    yield Paragraph(period_of(report), "heading")
    yield usage_table(report)
    yield Paragraph(units_of(report))
    if report.idle_holders:
        yield from heading("Longest idle holders")
        yield idle_table(report)
    yield from heading("Targets")
    yield target_table(report)
    if report.gaps:
        yield from heading("Gaps")
        yield from (Paragraph(gap, Severity.WARNING, 2) for gap in report.gaps)
    yield from heading("Method")
    yield from (Paragraph(method, indent=2) for method in report.methods.values())
