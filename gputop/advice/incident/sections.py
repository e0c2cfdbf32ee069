"""The text of an incident report, which Markdown and HTML both show."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.advice.incident.build import Incident
from gputop.advice.incident.charts import Chart
from gputop.advice.incident.roles import Grower
from gputop.model.fleet import PAST_SOURCE_NAMES
from gputop.render.events import event_table, event_time
from gputop.render.table import Table
from gputop.util.times import local_time
from gputop.util.units import format_bytes, format_duration, percent

CHARTS_TITLE = "Charts, stacked by pod"


class Section(NamedTuple):
    """A heading, with a table or a list of sentences."""

    title: str
    content: Table | Sequence[str]


def title_of(incident: Incident) -> str:
    return f"{incident.node} at {local_time(incident.at)}"


def scope_of(incident: Incident) -> str:
    context = f" of context {incident.context}" if incident.context and not incident.demo else ""
    period = f"{local_time(incident.start)} to {local_time(incident.end)}"
    return f"The evidence from {period}, taken from {PAST_SOURCE_NAMES[incident.past]}{context}."


def format_value(chart: Chart, value: float) -> str:
    return format_bytes(value) if chart.metric == "memory_used_bytes" else percent(value)


def _grower_row(grower: Grower) -> tuple[str, ...]:
    return (
        grower.pod,
        grower.gpu,
        format_bytes(grower.grown_bytes),
        ("arrived with " if grower.arrived else "") + format_bytes(grower.from_bytes),
        format_bytes(grower.to_bytes),
        format_bytes(grower.budget_bytes),
        event_time(grower.from_at),
        format_duration(grower.to_at - grower.from_at),
    )


def sections_of(incident: Incident) -> tuple[list[Section], list[Section]]:
    """Return the sections that go before the charts, and those that go after them."""
    grew = Table(
        ("POD", "GPU", "GREW BY", "FROM", "TO", "BUDGET", "SINCE", "OVER"),
        list(map(_grower_row, incident.grew)),
    )
    suffered = Table(
        ("POD", "TIME", "WHAT HAPPENED"),
        [(harm.pod, event_time(harm.at), harm.message) for harm in incident.suffered],
    )
    done = Table(
        ("TIME", "SUBJECT", "ACTION"),
        [(event_time(each.at), each.subject, each.message) for each in incident.actions],
    )
    timeline = event_table(incident.events, with_node=False)
    first = [
        Section("At that moment", incident.findings),
        Section("Timeline", timeline if timeline.rows else ["No event was found."]),
    ]
    return first, [
        Section("Who grew", grew if grew.rows else ["No pod's VRAM was seen to grow."]),
        Section("Who suffered", suffered if suffered.rows else ["No pod was seen to suffer."]),
        Section("What was done", done if done.rows else ["No action was found."]),
        Section("Gaps in the data", incident.gaps or ["None was found."]),
    ]
