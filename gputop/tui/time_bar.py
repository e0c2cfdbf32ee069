"""The header's line in the past: the time that is shown, and a bar of the period with its events."""

from gputop.tui.lines import Line, Span, width_of
from gputop.tui.time_travel import TimeTravel
from gputop.util.times import local_time
from gputop.util.units import format_duration

_LEAST_CELLS = 10


def time_line(travel: TimeTravel, at: float, width: int) -> Line:
    """Render the line. A click on the bar goes to that time."""
    start, end = travel.window.start or at, travel.window.end
    state = (
        "▶ playing"
        if travel.playing
        else f"{format_duration(max(travel.now - at, 0))} before {'now' if travel.has_present else 'the end'}"
    )
    left = [Span(f" {local_time(at)} ", "badge", "ask_time"), Span(f" {state:<23}", "warn")]
    if (cells := width - width_of(left) - 1) < _LEAST_CELLS or end <= start:
        return left

    def cell_of(time: float) -> int:
        return min(int((time - start) / (end - start) * cells), cells - 1)

    marks = {
        cell_of(event.at): ("▲", "bad" if event.serious else "dim")
        for event in sorted(travel.timeline.events, key=lambda event: event.serious)
        if event.at and start <= event.at <= end
    }
    marks[cell_of(at)] = "█", "key"
    return [
        *left,
        *(
            Span(
                *marks.get(cell, ("─", "track")), f"go_to({start + (cell + 0.5) / cells * (end - start):.0f})"
            )
            for cell in range(cells)
        ),
    ]
