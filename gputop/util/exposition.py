"""Read Prometheus's text format a line at a time. The library's parser gives up at the first bad line."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from gputop.util.text import printable

MAX_LINE_CHARS = 65536

_NAME = r"[A-Za-z_:][\w:]*+"
_LINE = re.compile(rf"({_NAME})[ \t]*+(?:\{{(.*)\}})?[ \t]*+([-+.\w]++)(?:[ \t]++-?\d++)?", re.ASCII)
_LABEL = re.compile(rf'[ \t]*+({_NAME})[ \t]*+=[ \t]*+"((?:[^"\\]|\\.)*+)"[ \t]*+(?:,[ \t]*+|$)', re.ASCII)
_ESCAPE = re.compile(r'\\([\\"n])')


class Sample(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


def parse_samples(text: str) -> tuple[list[Sample], int]:
    """Return the samples, and how many lines were neither a sample nor a comment."""
    samples, skipped = [], 0
    for raw in text.split("\n"):
        line = raw.strip()
        if not line or line[0] == "#":
            continue
        if (sample := _sample(line)) is None:
            skipped += 1
        else:
            samples.append(sample)
    return samples, skipped


def _sample(line: str) -> Sample | None:
    found = _LINE.fullmatch(line) if len(line) <= MAX_LINE_CHARS else None
    labels = _labels(found[2] or "") if found else None
    if found is None or labels is None or "_" in found[3]:
        return None
    try:
        return Sample(found[1], labels, float(found[3]))
    except ValueError:
        return None


@lru_cache(maxsize=256)
def _labels(text: str) -> Mapping[str, str] | None:
    """A page repeats each card's labels for every field, hence the cache."""
    labels, at, end = {}, 0, len(text.rstrip())
    while at < end:
        found = _LABEL.match(text, at)
        if found is None:
            return None
        labels[found[1]] = printable(_ESCAPE.sub(lambda escape: escape[1].replace("n", "\n"), found[2]))
        at = found.end()
    return labels
