"""Collects the warnings and refusals of a plan, so that one sentence names all its nodes."""

from gputop.plan.why import Why
from gputop.util.text import name_list


class Notes:
    """Sentences with `{}` for the names of their subjects."""

    def __init__(self) -> None:
        self._subjects: dict[tuple[str, str], dict[str, None]] = {}

    def add(self, code: str, sentence: str, subject: str) -> None:
        self._subjects.setdefault((code, sentence), {})[subject] = None

    def all(self) -> list[Why]:
        return [
            Why(sentence.replace("{}", name_list(subjects), 1), code)
            for (code, sentence), subjects in self._subjects.items()
        ]
