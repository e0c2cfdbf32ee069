"""Write Prometheus's text format.

prometheus-client is not used because it takes six times as long, and scrapes are frequent.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gputop.model.metrics import METRICS, PREFIX, Metric
from gputop.model.snapshot import SourceState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SAMPLES_PER_CHUNK = 500
_SHORT_NAMES = [name.removeprefix(PREFIX) for name in METRICS]
_HEADERS = {name: f"# HELP {name} {one.help}\n# TYPE {name} {one.kind}" for name, one in METRICS.items()}


def labels(base: str = "", /, **more: object) -> str:
    """Format labels as `a="1",b="2"`, after the already formatted labels in `base`.

    A label that is empty or None is left out, as Prometheus would drop it.
    """
    for name, value in more.items():
        if value is not None and (text := str(value)):
            if '"' in text or "\\" in text or "\n" in text:
                text = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            base = f'{base},{name}="{text}"' if base else f'{name}="{text}"'
    return base


class PagePart(NamedTuple):
    """Samples that are kept from one page to the next."""

    names: tuple[str, ...]
    lines: tuple[str, ...]
    """For each of those metrics, its lines without the name that they start with."""


class MetricsWriter:
    """A builder of /metrics output. It accepts only the metrics that `gputop.model.metrics` defines."""

    def __init__(self) -> None:
        self._samples: dict[str, list[str]] = {name: [] for name in METRICS}
        """Each metric's lines, without the name that they start with."""
        self._by_short_name = dict(zip(_SHORT_NAMES, self._samples.values(), strict=True))

    def add(self, name: str, series: str, value: float | None, suffix: str = "") -> None:
        """Add one sample, unless the value is None. `name` has no prefix, and `series` is from `labels`."""
        if value is not None:
            # The plus makes a bool a number.
            self._by_short_name[name].append(
                f"{suffix}{{{series}}} {+value}" if series else f"{suffix} {+value}"
            )

    def add_fields(self, metrics: Iterable[Metric], series: str, subject: object) -> None:
        """Add a sample for each metric, from the attribute of `subject` that the metric names."""
        braced = f"{{{series}}}" if series else ""
        for metric in metrics:
            if (value := getattr(subject, metric.field)) is not None:
                self._samples[metric.name].append(f"{braced} {+value}")

    def add_sources(self, series: str, sources: Iterable[SourceState]) -> None:
        """Add the health metrics of each source."""
        for source in sources:
            source_labels = labels(series, source=source.name)
            self.add("source_up", source_labels, source.up)
            self.add("source_last_success_timestamp_seconds", source_labels, source.last_success)
            self.add("source_duration_seconds", source_labels, source.duration_seconds)

    def add_zeros(self, name: str, many_series: Sequence[str]) -> None:
        """Add a sample of 0 for each of the series, which must have labels."""
        for start in range(0, len(many_series), 10):
            self._by_short_name[name].append("{" + "} 0\n{".join(many_series[start : start + 10]) + "} 0")

    def take_part(self) -> PagePart:
        """Remove the samples added so far, and return them for `add_part`."""
        names = tuple(name for name, samples in self._samples.items() if samples)
        part = PagePart(names, tuple("\n".join(self._samples[name]) for name in names))
        for name in names:
            self._samples[name].clear()
        return part

    def add_part(self, part: PagePart) -> None:
        for name, lines in zip(*part, strict=True):
            self._samples[name].append(lines)

    def chunks(self) -> Iterator[bytes]:
        """Yield the output piece by piece, since a large cluster's takes tens of megabytes."""
        for name, samples in self._samples.items():
            for start in range(0, len(samples), _SAMPLES_PER_CHUNK):
                lines = "\n".join(samples[start : start + _SAMPLES_PER_CHUNK]).replace("\n", f"\n{name}")
                header = "" if start else f"{_HEADERS[name]}\n"
                yield f"{header}{name}{lines}\n".encode(errors="replace")

    def render(self) -> bytes:
        return b"".join(self.chunks())
