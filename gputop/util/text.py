"""Text helpers: make untrusted text safe for a terminal or a spreadsheet, and build parts of messages."""

import difflib
import re
from collections.abc import Iterable

# C0 and C1 controls, line separators, direction overrides, and lone surrogates, which cannot be encoded.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text as one line, with any character that could control a terminal replaced."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: " " if found[0] in "\t\r\n" else "\ufffd", text)


def printable_lines(text: str) -> str:
    """Like `printable`, but keep the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def csv_cell(value: object) -> object:
    """Keep a spreadsheet from running text as a formula. Numbers pass unchanged."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def excerpt(text: str, limit: int = 60) -> str:
    """Quote the start of some input for an error message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def without_secrets(said: bytes, header_values: Iterable[str]) -> bytes:
    """Replace the credentials of the given header values with `[hidden]` in a response or an error output.

    A gateway's error page may quote the request, including what follows `Bearer` or `Basic`.
    """
    for value in header_values:
        if len(secret := value.rpartition(" ")[2]) >= 8:
            said = said.replace(secret.encode(), b"[hidden]")
    return said


def closest(word: str, known: Iterable[str], *, cutoff: float = 0.5) -> str | None:
    """The known word that is most like `word` in any letter case, or None when none is similar enough."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower()[:200], by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return ` Did you mean 'x'?` for the nearest known word, or nothing when none is near."""
    nearest = closest(word, known)
    return "" if nearest is None else f" Did you mean '{nearest}'?"


def plural(count: int, noun: str) -> str:
    """Return the count with its noun, such as `1 pod` or `2 pods`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def name_list(names: Iterable[str], most: int = 4) -> str:
    """Join names, and shorten a long list: `a, b, c, d and 7 more`."""
    all_names = list(names)
    rest = f" and {len(all_names) - most} more" if len(all_names) > most else ""
    return ", ".join(all_names[:most]) + rest
