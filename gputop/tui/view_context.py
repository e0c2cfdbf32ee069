"""What the pages draw from: one Fleet, narrowed by the namespace and the filter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from gputop.model.fleet import Fleet, NodeView
from gputop.model.graph_history import GraphHistory
from gputop.model.k8s.selector import Selector, parse_selector
from gputop.model.settings import Thresholds
from gputop.util.errors import InputError

T = TypeVar("T")


class Selection(NamedTuple):
    """What a key acts on, taken at the moment that it is pressed."""

    nodes: tuple[str, ...] = ()
    pods: tuple[tuple[str, str, str], ...] = ()
    """Namespace, name and uid."""
    marked: bool = False
    """The rows were marked; otherwise it is the cursor's."""


@lru_cache(maxsize=4)
def _selector(text: str) -> Selector | None:
    """`pool=vdi` and `-l gpu` are label selectors. Anything else is words to look for."""
    if not (text.startswith("-l ") or "=" in text or " in (" in text or " notin (" in text):
        return None
    try:
        return parse_selector(text.removeprefix("-l "))
    except InputError:
        return None


@dataclass(frozen=True)
class ViewContext:
    fleet: Fleet
    history: GraphHistory
    thresholds: Thresholds
    namespace: str | None = None
    query: str = ""

    def passes(self, text: Callable[[], str], labels: Mapping[str, str] = {}) -> bool:
        if not self.query:
            return True
        if (selector := _selector(self.query)) is not None:
            return selector.matches(labels)
        found = text().lower()
        return all(word in found for word in self.query.lower().split())

    def nothing(self, otherwise: str) -> str:
        """What an empty table says."""
        if self.fleet.loading:
            return "Loading…"
        if self.query:
            return f"Nothing matches {self.query}. Esc clears the filter."
        return otherwise if self.fleet.connected else "Waiting for the API server."


class PerNodeCache(Generic[T]):
    """Remembers what was made from each node until the node changes, since most do not between two frames."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[NodeView, T]] = {}

    def each(self, fleet: Fleet, make: Callable[[NodeView], T]) -> list[T]:
        before = self._made
        self._made = {
            view.name: held if (held := before.get(view.name)) and held[0] is view else (view, make(view))
            for view in fleet.nodes
        }
        return [made for _, made in self._made.values()]
