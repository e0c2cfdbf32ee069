"""The root of every error that gputop shows to a person."""


class GputopError(Exception):
    """An expected failure. Its message is a line or two with the cause and the remedy."""


class InputError(GputopError, ValueError):
    """A value, file or page that cannot be read."""


def cause_of(error: BaseException) -> str:
    """Describe a foreign error in one line; some, such as timeouts, have no message."""
    text = str(error).strip()
    return text.splitlines()[0][:300] if text else type(error).__name__
