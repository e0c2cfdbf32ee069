"""The reason why a rebalance leaves a pod where it is."""

from typing import Literal, Self

WhyCode = Literal[
    "blocked",
    "max_moves",
    "within_limits",
    "only_session",
    "no_gain",
    "pending_pod",
    "no_destination",
    "search_limit",
]


class Why(str):
    """A clause that says why a pod stays, with a stable `code` by which to group pods."""

    code: WhyCode

    def __new__(cls, text: str, code: WhyCode = "blocked") -> Self:
        why = super().__new__(cls, text)
        why.code = code
        return why
