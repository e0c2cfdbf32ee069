"""Label selectors, in kubectl's text form and in the form that objects carry."""

import re
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

import msgspec

from gputop.util.errors import InputError
from gputop.util.text import excerpt

T = TypeVar("T")

MAX_SELECTOR_CHARS = 4096

_KEY = r"(?:[a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?"
_VALUE = r"(?:[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)?"
_DNS_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?")
_EXISTS = re.compile(rf"(!?)\s*({_KEY})", re.ASCII)
_COMPARE = re.compile(rf"({_KEY})\s*(==|=|!=|>|<)\s*({_VALUE})", re.ASCII)
_SET = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([^()]*)\)", re.ASCII)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


class Requirement(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One entry of `matchExpressions` in a label selector or a node selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                try:
                    difference = int(value or "") - int(self.values[0])
                except (ValueError, IndexError):
                    return False
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class Selector(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A label selector. An empty one matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and (
            not self.match_expressions or all(each.matches(labels) for each in self.match_expressions)
        )

    def label_keys(self) -> set[str]:
        """The keys of the labels that it looks at."""
        return {*self.match_labels, *(each.key for each in self.match_expressions)}

    def required_labels(self) -> list[list[tuple[str, str]]]:
        """Lists of labels. Whatever it matches has a label of each list."""
        choices = (each for each in self.match_expressions if each.operator == "In")
        return [
            *([label] for label in self.match_labels.items()),
            *([(each.key, value) for value in dict.fromkeys(each.values)] for each in choices),
        ]


class SelectorIndex(Generic[T]):
    """Items that each have a selector, filed so that a lookup need not try all of them."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str], list[T]] = {}
        self._unfiled: list[T] = []

    def add(self, selector: Selector, item: T) -> None:
        """File the item under the label, of those that its selector requires, that has the fewest so far."""
        if not (choices := selector.required_labels()):
            self._unfiled.append(item)
            return
        for label in min(
            choices, key=lambda labels: sum(len(self._by_label.get(each, ())) for each in labels)
        ):
            self._by_label.setdefault(label, []).append(item)

    def candidates(self, labels: Mapping[str, str]) -> Iterator[T]:
        """Yield, in no set order, at least every item whose selector matches the labels."""
        yield from self._unfiled
        for label in labels.items():
            yield from self._by_label.get(label, ())


def parse_selector(text: str) -> Selector:
    """Parse a label selector in kubectl's syntax, such as `a=b,c!=d,e in (f,g),!h`."""
    if len(text) > MAX_SELECTOR_CHARS:
        raise InputError(f"The label selector is longer than {MAX_SELECTOR_CHARS} characters.")
    if not text.strip():
        return Selector()
    terms = re.split(r",(?![^()]*\))", text)
    return Selector(match_expressions=tuple(_requirement(term.strip()) for term in terms))


def is_label_key(text: str) -> bool:
    """Whether the API server takes the text as the key of a label or a taint."""
    prefix, has_prefix, name = text.rpartition("/")
    is_domain = len(prefix) <= 253 and all(map(_DNS_LABEL.fullmatch, prefix.split(".")))
    return bool(name) and is_label_value(name) and (is_domain or not has_prefix)


def is_label_value(text: str) -> bool:
    return len(text) <= 63 and re.fullmatch(_VALUE, text, re.ASCII) is not None


def _requirement(term: str) -> Requirement:
    if found := _EXISTS.fullmatch(term):
        return Requirement(found[2], "DoesNotExist" if found[1] else "Exists")
    if (found := _COMPARE.fullmatch(term)) and (found[2] not in "<>" or found[3].isdigit()):
        return Requirement(found[1], _OPERATORS[found[2]], (found[3],))
    if found := _SET.fullmatch(term):
        values = tuple(value.strip() for value in found[3].split(","))
        if all(re.fullmatch(_VALUE, value, re.ASCII) for value in values):
            return Requirement(found[1], _OPERATORS[found[2]], values)
    raise InputError(
        f"{excerpt(term)} is not a label selector. Write key=value, key!=value, key in (a,b), key or !key."
    )
