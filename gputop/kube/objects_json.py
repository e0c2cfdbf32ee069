"""Parse the JSON of an `--objects` file a few megabytes at a time, whatever its size."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from gputop.kube.objects_packing import EXPORT_HINT, MAX_OBJECT_CHARS, Packer, too_deep, too_large
from gputop.util.errors import InputError

MAX_LIST_DEPTH = 3
"""How deep a list that is too large to parse at once may lie: an array of Lists has its items at 2."""

_BLANK = re.compile(r"\s*")
_TRAILING_TOKEN = re.compile(r"[\w.\\+-]*\s*")


class _TooLongError(Exception):
    """A value goes on beyond the text that is in memory."""


def json_documents(text: TextIO, packer: Packer) -> Iterator[object]:
    """Yield each document packed, or if it is a large list, with each of its items packed."""
    parser, is_first = _Parser(text, packer), True
    while parser.peek():
        if is_first or not (parser.skip("---") or parser.skip("\ufeff")):  # between joined files
            yield parser.item(0)
        is_first = False


class _Parser:
    """Hands each value that fits its window to `json`, and walks through the lists that do not."""

    def __init__(self, text: TextIO, packer: Packer) -> None:
        self._text = text
        self._packer = packer
        self._decoder = json.JSONDecoder()
        self._window, self._at, self._has_more = "", 0, True
        self._chars_before = self._lines_before = self._columns_before = 0

    def peek(self) -> str:
        """Go to the next character that is not blank, and return it. At the end it is empty."""
        while True:
            blank = _BLANK.match(self._window, self._at)
            self._at = blank.end() if blank else self._at
            if not self._has_more or len(self._window) - self._at >= MAX_OBJECT_CHARS:
                return self._window[self._at : self._at + 1]
            self._slide()

    def skip(self, token: str) -> bool:
        """Pass over the token if it comes next, and return whether it does."""
        if found := bool(self.peek()) and self._window.startswith(token, self._at):
            self._at += len(token)
        return found

    def item(self, depth: int) -> object:
        first = self.peek()
        try:
            return self._packer.pack(self._value(), depth)
        except _TooLongError:
            if first not in "[{" or depth > MAX_LIST_DEPTH:
                raise too_large(self._place(self._at)) from None
        return self._array(depth) if first == "[" else self._list_object(depth)

    def _array(self, depth: int) -> list[object]:
        return [self.item(depth + 1) for _ in self._entries("]")]

    def _list_object(self, depth: int) -> dict[str, object]:
        """Parse an object of which only `items` may be large."""
        members: dict[str, object] = {}
        place, start = self._place(self._at), self._offset
        try:
            for _ in self._entries("}"):
                if self.peek() != '"':
                    raise self._invalid("Expecting property name enclosed in double quotes", self._at)
                key = str(self._value())
                if not self.skip(":"):
                    raise self._invalid("Expecting ':' delimiter", self._at)
                if self.peek() == "[" and key == "items":
                    before, members[key] = self._offset, self._array(depth + 1)
                    start += self._offset - before
                else:
                    members[key] = self._value()
                if self._offset - start > MAX_OBJECT_CHARS:
                    raise _TooLongError
        except _TooLongError:
            raise too_large(place) from None
        return members

    def _entries(self, closing: str) -> Iterator[None]:
        """Stop at each entry of the array or object that starts here. The caller reads it."""
        self._at += 1
        if self.skip(closing):
            return
        yield
        while not self.skip(closing):
            if not self.skip(","):
                raise self._invalid("Expecting ',' delimiter", self._at)
            yield

    def _value(self) -> object:
        what = self._packer.what
        try:
            value, self._at = self._decoder.raw_decode(self._window, self._at)
        except json.JSONDecodeError as error:
            if self._has_more and self._ran_out(error.msg, error.pos):
                raise _TooLongError from None
            raise self._invalid(error.msg, error.pos) from None
        except RecursionError:
            raise too_deep(what) from None
        except ValueError:
            raise InputError(f"{what} holds a number with thousands of digits. {EXPORT_HINT}") from None
        return value

    @property
    def _offset(self) -> int:
        return self._chars_before + self._at

    def _slide(self) -> None:
        """Drop the text that has been parsed, and read more."""
        lines, columns = self._lines_and_columns_before(self._at)
        self._chars_before, self._lines_before, self._columns_before = self._offset, lines, columns
        rest = self._window[self._at :]
        more = self._text.read(MAX_OBJECT_CHARS + MAX_OBJECT_CHARS // 4 - len(rest))
        self._window, self._at, self._has_more = rest + more, 0, bool(more)

    def _lines_and_columns_before(self, at: int) -> tuple[int, int]:
        line_start = self._window.rfind("\n", 0, at) + 1
        columns = at - line_start if line_start else self._columns_before + at
        return self._lines_before + self._window.count("\n", 0, at), columns

    def _place(self, at: int) -> str:
        lines, columns = self._lines_and_columns_before(at)
        return f"{self._packer.what}, line {lines + 1}, column {columns + 1}"

    def _ran_out(self, problem: str, at: int) -> bool:
        return problem.startswith("Unterminated") or bool(_TRAILING_TOKEN.fullmatch(self._window, at))

    def _invalid(self, problem: str, at: int) -> InputError:
        if self._ran_out(problem, at):
            return InputError(f"{self._place(at)}: the JSON is cut short. Export it again.")
        return InputError(f"{self._place(at)}: not valid JSON ({problem}). {EXPORT_HINT}")
