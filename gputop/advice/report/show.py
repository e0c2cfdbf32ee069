"""Formats the report as text."""

from collections.abc import Iterator

from gputop.advice.report.build import Report, moment
from gputop.advice.report.totals import GPU_GROUPINGS
from gputop.model.severity import Severity
from gputop.render.blocks import Block, Paragraph, demo_mark, heading
from gputop.render.table import Table
from gputop.slo.gpu_targets import TITLES
from gputop.util.units import DASH, format_bytes, format_count, format_duration, percent

PARTIAL = "PARTIAL: the server answered only in part, so the totals may be too low. See the data gaps."


def amount(value: float | None, decimals: int = 1) -> str:
    """Format a number, or a dash if it is unknown."""
    return DASH if value is None else f"{value:.{decimals}f}"


def period_of(report: Report) -> str:
    """Describe the report's period, and how much of it has data."""
    return (
        f"{moment(report.start)} to {moment(report.end)} UTC ({format_duration(report.seconds)}); "
        f"data for {report.covered_ratio:.1%} of it"
    )


def units_of(report: Report) -> str:
    """Explain the units of the usage table, and the price if there is one."""
    units = "Held, active and idle are slice-hours; GPU-h is GPU-hours used."
    if report.by in GPU_GROUPINGS:
        units += " CARD-h is the card-hours that pods held, of those AVAILABLE."
    if (price := report.price) is None:
        return units
    amounts = [f"{amount:g} for {model}" for model, amount in price.models.items()]
    if price.amount is not None:
        amounts.append(f"{price.amount:g} for other models" if amounts else f"{price.amount:g}")
    return f"{units} The price per {price.per} is {', '.join(amounts)}."


def usage_table(report: Report) -> Table:
    header = [report.by.removeprefix("label:").upper(), "PODS", "HELD", "ACTIVE", "IDLE", "GPU-h", "CARD-h"]
    by_gpus = report.by in GPU_GROUPINGS
    header += [*(["AVAILABLE"] if by_gpus else []), "PEAK VRAM", "kWh", "OOM"]
    if report.price:
        header.append("COST")
    rows = []
    for row in (*report.rows, report.rest, report.total):
        hours = (
            row.slice_hours_held,
            row.slice_hours_active,
            row.slice_hours_idle,
            row.gpu_hours_used,
            row.card_hours,
            *([row.card_hours_available] if by_gpus else []),
        )
        cells = [row.name, format_count(row.pods), *map(amount, hours), format_bytes(row.peak_memory_bytes)]
        cells += [amount(row.energy_kwh), format_count(row.oom_kills)]
        if report.price:
            cells.append(amount(row.cost, 2))
        rows.append(cells)
    return Table(header, rows)


def idle_table(report: Report) -> Table:
    rows = [
        (
            holder.pod,
            amount(holder.slice_hours_idle),
            amount(holder.slice_hours_held),
            format_duration(holder.longest_quiet_seconds),
        )
        for holder in report.idle_holders
    ]
    return Table(("POD", "IDLE", "HELD", "LONGEST IDLE"), rows)


def share(ratio: float | None) -> str:
    """Format a ratio as a percentage. It has one decimal, so that a brief miss does not read as 100%."""
    return DASH if ratio is None else f"{ratio:.1%}"


def target_table(report: Report) -> Table:
    rows = [
        (TITLES[target.name], share(target.met_ratio), percent(target.judged_ratio))
        for target in report.targets
    ]
    return Table(("TARGET", "MET", "PERIOD EVALUATED"), rows)


def show_report(report: Report) -> Iterator[Block]:
    yield from demo_mark(report.demo)
    yield Paragraph(period_of(report), "heading")
    if report.partial:
        yield Paragraph(PARTIAL, Severity.WARNING)
    yield usage_table(report)
    yield Paragraph(units_of(report))
    if report.idle_holders:
        yield from heading("Pods with the most idle slice-hours")
        yield idle_table(report)
    if report.targets:
        yield from heading("Targets")
        yield target_table(report)
    if report.gaps:
        yield from heading("Data gaps")
        yield from (Paragraph(gap, Severity.WARNING, 2) for gap in report.gaps)
    yield from heading("Method")
    yield from (Paragraph(method, indent=2) for method in report.methods.values())
