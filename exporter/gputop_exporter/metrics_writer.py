"""Write Prometheus's text format.

prometheus-client is not used because it takes six times as long, and scrapes are frequent.
"""

from collections.abc import Iterable
from functools import lru_cache

from gputop.model.metrics import METRICS, PREFIX, Metric
from gputop.model.snapshot import SourceState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@lru_cache(maxsize=2048)
def _format_label(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{escaped}"'


def labels(base: str = "", /, **more: object) -> str:
    """Format labels as `a="1",b="2"`, after the already formatted labels in `base`.

    A label that is empty or None is left out, as Prometheus would drop it.
    """
    pairs = [
        _format_label(name, str(value)) for name, value in more.items() if value is not None and value != ""
    ]
    return ",".join([base, *pairs] if base else pairs)


class MetricsWriter:
    """A builder of /metrics output. It accepts only the metrics that `gputop.model.metrics` defines."""

    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {name: [] for name in METRICS}

    def add(self, name: str, series: str, value: float | None, suffix: str = "") -> None:
        """Add one sample, unless the value is None. `name` has no prefix, and `series` is from `labels`."""
        if value is not None:
            self._write(PREFIX + name, series, value, suffix)

    def add_fields(self, metrics: Iterable[Metric], series: str, subject: object) -> None:
        """Add a sample for each metric, from the attribute of `subject` that the metric names."""
        for metric in metrics:
            if (value := getattr(subject, metric.field)) is not None:
                self._write(metric.name, series, value)

    def add_sources(self, series: str, sources: Iterable[SourceState]) -> None:
        """Add the health metrics of each source."""
        for source in sources:
            source_labels = labels(series, source=source.name)
            self.add("source_up", source_labels, source.up)
            self.add("source_last_success_timestamp_seconds", source_labels, source.last_success)
            self.add("source_duration_seconds", source_labels, source.duration_seconds)

    def _write(self, name: str, series: str, value: float, suffix: str = "") -> None:
        number = +value  # Makes a bool a number.
        self._lines[name].append(
            f"{name}{suffix}{{{series}}} {number}" if series else f"{name}{suffix} {number}"
        )

    def render(self) -> bytes:
        parts = []
        for name, lines in self._lines.items():
            if lines:
                parts += [
                    f"# HELP {name} {METRICS[name].help}",
                    f"# TYPE {name} {METRICS[name].kind}",
                    *lines,
                ]
        return "\n".join([*parts, ""]).encode(errors="replace")
