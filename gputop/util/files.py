"""Read a user's file within a size limit, and turn its bytes into text."""

import io
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from gputop.util.errors import InputError
from gputop.util.units import format_bytes

MAX_TOKEN_BYTES = 1 << 20


def read_bytes(path: str | os.PathLike[str], what: str, limit_bytes: int, *, if_too_large: str = "") -> bytes:
    """Read a whole file, or standard input for the string `-`. `what` names it in errors."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(os.path.expanduser(path), "rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(
            f"{what} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None
    if len(data) > limit_bytes:
        remedy = if_too_large or "Check that it is the right file."
        raise InputError(f"{what} is larger than the limit of {format_bytes(limit_bytes)}. {remedy}")
    return data


def decode_text(data: bytes, what: str, *, strict: bool = True) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and with any line ending."""
    try:
        return io.TextIOWrapper(
            io.BytesIO(data), json.detect_encoding(data), "strict" if strict else "replace"
        ).read()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{what} is not UTF-8 or UTF-16 text (bad byte at offset {error.start}). "
            "Save it as UTF-8, or unpack it if it is compressed with gzip."
        ) from None


def read_token(path: str, what: str) -> str:
    """Read a file that holds one token."""
    return decode_text(read_bytes(Path(path), what, MAX_TOKEN_BYTES), what, strict=False).strip()
