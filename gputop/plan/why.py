"""A reason that is both a sentence for people and a code for programs."""

from typing import Self


class Why(str):
    """The text of a reason, with a stable snake_case `code`. `docs/actions.md` lists the codes."""

    code: str

    def __new__(cls, text: str, code: str = "") -> Self:
        why = super().__new__(cls, text)
        why.code = code
        return why
