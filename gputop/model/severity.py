"""How serious something is: a doctor finding, a note on a node, a row of a preview or a line of progress."""

from enum import StrEnum


class Severity(StrEnum):
    """The one scale of seriousness, worst first. The first three are also the values in `doctor -o json`."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"
    NONE = ""
    """Neither good nor bad."""
    OK = "good"
    MUTED = "muted"
    """Of no consequence, such as a node that is already cordoned."""


SEVERITIES = tuple(Severity)


def rank(severity: Severity) -> int:
    """A sort key that puts the worst first."""
    return SEVERITIES.index(severity)
