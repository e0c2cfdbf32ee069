"""The result of a `doctor` check, and a constructor for each severity."""

from gputop.model.base import Record
from gputop.model.severity import Severity

SKIPPED = "The check was skipped: "


class Finding(Record, frozen=True, kw_only=True):
    """One result of a check: what it is about, what was found and how to fix it."""

    severity: Severity
    subject: str
    message: str
    fix: str = ""
    check: str = ""
    """A stable name, for scripts."""
    skipped: bool = False


def error(check: str, subject: str, message: str, fix: str) -> Finding:
    return Finding(severity=Severity.ERROR, check=check, subject=subject, message=message, fix=fix)


def warning(check: str, subject: str, message: str, fix: str) -> Finding:
    return Finding(severity=Severity.WARNING, check=check, subject=subject, message=message, fix=fix)


def info(check: str, subject: str, message: str, fix: str = "") -> Finding:
    return Finding(severity=Severity.INFO, check=check, subject=subject, message=message, fix=fix)


def skipped(check: str, subject: str, why: str, fix: str = "") -> Finding:
    """A finding that says why a check could not run."""
    message = f"{SKIPPED}{why.rstrip('.')}."
    return Finding(
        severity=Severity.INFO, check=check, subject=subject, message=message, fix=fix, skipped=True
    )
