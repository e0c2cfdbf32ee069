"""Renders the report as a self-contained HTML page, with no scripts or external resources."""

import math

from gputop.advice.report.build import Report, moment
from gputop.advice.report.show import PARTIAL, amount, idle_table, period_of, share, units_of, usage_table
from gputop.render.html_page import escaped, html_list, html_table, whole_page
from gputop.slo.gpu_targets import TITLES
from gputop.util.units import format_count, percent

MAX_BARS = 15
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 520, 200, 44, 10, 26

_STYLE = """
.tiles { display: flex; flex-wrap: wrap; gap: .7rem; margin-top: 1.2rem }
.tiles div { flex: 1 1 8rem; background: var(--panel); border-radius: 6px; padding: .7rem 1rem; color:
  var(--dim) }
.tiles b { display: block; font-size: 1.5rem; color: var(--ink) }
.usage tr:last-child { font-weight: 700 }
.bars { display: grid; grid-template-columns: fit-content(35%) 1fr auto; gap: .4rem .8rem; align-items:
  center }
.bars span { overflow-wrap: anywhere }
.bar { display: flex; height: 1rem; background: var(--panel) }
.active { background: var(--active); fill: var(--active) }
.held { background: var(--held); fill: var(--held) }
.idle { background: var(--idle) }
.unknown { background: var(--unknown) }
"""


def html_page(report: Report) -> str:
    title = f"GPU usage by {report.by.removeprefix('label:')}"
    timeline = report.timeline
    slices = {
        "held": [step.slices_held for step in timeline],
        "active": [step.slices_active for step in timeline],
    }
    busy = [None if step.utilization_ratio is None else 100 * step.utilization_ratio for step in timeline]
    slices_chart = _column_chart(report, slices, "") + _legend("held", "active", "gap")
    idle = html_table(idle_table(report)) if report.idle_holders else "<p>No pod was seen idle.</p>"
    body = f"""<p>{escaped(period_of(report))}</p>
{f'<p class="partial">{PARTIAL}</p>' if report.partial else ""}
{_tiles(report)}
<div class="pair">
<section><h2>Average slices</h2>{slices_chart}</section>
<section><h2>Utilisation of all GPUs</h2>{_column_chart(report, {"active": busy}, "%")}</section>
</div>
<h2>Slice-hours held</h2>{_usage_bars(report)}{_legend("active", "idle", "unknown")}
<h2>Totals</h2>{html_table(usage_table(report), "usage")}<p>{escaped(units_of(report))}</p>
<div class="pair">
<section><h2>Pods with the most idle slice-hours</h2>{idle}</section>
<section><h2>Time in which each target was met</h2>{_target_bars(report)}</section>
</div>
<h2>Data gaps</h2>{html_list(report.gaps or ["None found."])}
<h2>Method</h2>{html_list(report.methods.values())}
"""
    return whole_page(title, body, _STYLE, demo=report.demo)


def _legend(*names: str) -> str:
    entries = (f'<span><i class="{name}"></i>{"no data" if name == "gap" else name}</span>' for name in names)
    return f'<p class="key">{"".join(entries)}</p>'


def _tiles(report: Report) -> str:
    total = report.total
    tiles = {
        "slice-hours held": amount(total.slice_hours_held, 0),
        "of them idle": amount(total.slice_hours_idle, 0),
        "GPU-hours used": amount(total.gpu_hours_used),
        "kWh": amount(total.energy_kwh),
        "OOM kills": format_count(total.oom_kills),
    }
    if report.price:
        tiles["cost"] = amount(total.cost, 2)
    return (
        '<div class="tiles">'
        + "".join(f"<div><b>{value}</b>{name}</div>" for name, value in tiles.items())
        + "</div>"
    )


def _bar(name: str, parts: dict[str, float], value: str) -> str:
    filled = "".join(f'<i class="{style}" style="width:{ratio:.2%}"></i>' for style, ratio in parts.items())
    return f'<span>{escaped(name)}</span><div class="bar">{filled}</div><span>{value}</span>\n'


def _usage_bars(report: Report) -> str:
    rows = [row for row in report.rows if row.slice_hours_held]
    max_hours, bars = max((row.slice_hours_held or 0 for row in rows), default=0), []
    for row in rows[:MAX_BARS]:
        hours = {
            "active": row.slice_hours_active,
            "idle": row.slice_hours_idle,
            "unknown": row.slice_hours_unknown,
        }
        parts = {style: (value or 0) / max_hours for style, value in hours.items()}
        bars.append(_bar(row.name, parts, amount(row.slice_hours_held)))
    more = f"<p>The table has {len(rows) - MAX_BARS} more.</p>" if len(rows) > MAX_BARS else ""
    return f'<div class="bars">{"".join(bars)}</div>{more}'


def _target_bars(report: Report) -> str:
    bars = (
        _bar(
            TITLES[target.name],
            {"active": target.met_ratio or 0},
            f"{share(target.met_ratio)} (evaluated {percent(target.judged_ratio)})",
        )
        for target in report.targets
    )
    return f'<div class="bars">{"".join(bars)}</div>' if report.targets else "<p>This is unknown.</p>"


def _round_up(peak: float) -> float:
    """Return an axis maximum of at least `peak` whose half is also a round number."""
    unit = 10.0 ** math.floor(math.log10(max(peak, 1)))
    return next(unit * factor for factor in (1, 2, 4, 6, 8, 10) if unit * factor >= peak)


def _column_chart(report: Report, layers: dict[str, list[float | None]], unit: str) -> str:
    """Draw an SVG chart with one column per step. Later layers are in front; a step without data is grey."""
    top = 100 if unit == "%" else _round_up(max(value or 0 for values in layers.values() for value in values))
    plot_height, baseline, count = _HEIGHT - _TOP - _BOTTOM, _HEIGHT - _BOTTOM, len(report.timeline)
    column_width, shapes = (_WIDTH - _LEFT) / count, []
    for part in (0, 0.5, 1):
        y = baseline - part * plot_height
        shapes.append(f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y}" y2="{y}"/>')
        shapes.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{top * part:g}{unit}</text>')
    for depth, (style, values) in enumerate(layers.items()):
        for number, (step, value) in enumerate(zip(report.timeline, values, strict=True)):
            if value is None and depth:
                continue
            height = plot_height if value is None else plot_height * value / top
            suffix = unit or f" {style}"
            tooltip = "no data" if value is None else f"{value:.1f}{suffix}"
            shapes.append(
                f'<rect class="{"gap" if value is None else style}" x="{_LEFT + number * column_width:.1f}" '
                f'y="{baseline - height:.1f}" width="{column_width - 1:.1f}" height="{height:.1f}">'
                f"<title>{moment(step.start)}: {tooltip}</title></rect>"
            )
    for number in range(0, count, math.ceil(count / 4)):
        label, x = moment(report.timeline[number].start)[5:], round(_LEFT + number * column_width, 1)
        shapes.append(f'<line x1="{x}" x2="{x}" y1="{baseline}" y2="{_HEIGHT - 6}"/>')
        shapes.append(f'<text x="{x + 3:.1f}" y="{_HEIGHT - 8}">{label}</text>')
    name = "Utilisation over time" if unit else "Slices over time"
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{name}">{"".join(shapes)}</svg>'
