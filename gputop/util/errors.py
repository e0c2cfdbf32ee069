"""The base classes of every error that gputop shows to a user."""

from collections.abc import Iterable


class GputopError(Exception):
    """An expected failure. Its message is a line or two with the cause and the fix."""


class InputError(GputopError, ValueError):
    """A value, file or HTTP response that cannot be read or parsed."""


class RefusedError(GputopError):
    """A write that gputop will not begin, with every reason."""

    def __init__(self, reasons: Iterable[str]) -> None:
        super().__init__("\n  ".join(("Refused, and nothing was changed:", *reasons)))


def cause_of(error: BaseException) -> str:
    """Describe a library's exception in one line. Some, such as timeouts, have no message."""
    text = str(error).strip()
    return text.splitlines()[0][:300] if text else type(error).__name__


def missing_module_message(error: ModuleNotFoundError) -> str:
    """Explain a module that is missing, as those are that the container image leaves out."""
    return (
        f"This needs the Python module {error.name}, which is not installed. gputop's container image leaves "
        "out the TUI, port-forwards and the Prometheus client: install the whole package with pip or pipx."
    )
