"""The data that pages render, the selection that actions apply to, and a per-node cache."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, Literal, NamedTuple, TypeVar

from gputop.model.cluster_ref import ClusterRef
from gputop.model.fleet import Fleet, FleetEvent, NodeView
from gputop.model.graph_history import GraphHistory
from gputop.model.k8s.selector import Selector, parse_selector
from gputop.model.settings import Thresholds
from gputop.tui.guard_link import GuardLink
from gputop.util.errors import InputError

T = TypeVar("T")

SELECT_A_POD = "Select a pod first, in the pods view or in a node."
PRESENT_ONLY = "That works only on the present: the past is read-only, and has no logs or objects."
SELECT_AN_OBJECT = "Select a node or a pod first."


class Selection(NamedTuple):
    """The nodes and pods that an action applies to, captured when its key is pressed."""

    nodes: tuple[str, ...] = ()
    pods: tuple[tuple[str, str, str], ...] = ()
    """Namespace, name and uid."""
    marked: bool = False
    """True if these are the marked rows, and False if this is the row under the cursor."""


class ObjectRef(NamedTuple):
    """The node or the pod that a row is about."""

    kind: Literal["node", "pod"]
    name: str
    namespace: str = ""

    @property
    def title(self) -> str:
        """`node/NAME` or `NAMESPACE/NAME`, as `gputop why` takes it."""
        return f"{self.namespace or self.kind}/{self.name}"


@lru_cache(maxsize=4)
def _selector(text: str) -> Selector | None:
    """Parse a filter such as `pool=vdi` or `-l gpu` as a label selector. Return None for a word search."""
    if not (text.startswith("-l ") or "=" in text or " in (" in text or " notin (" in text):
        return None
    try:
        return parse_selector(text.removeprefix("-l "))
    except InputError:
        return None


@dataclass(frozen=True)
class ViewContext:
    """Everything that a page needs to render one frame, including the namespace and the filter."""

    fleet: Fleet
    history: GraphHistory
    thresholds: Thresholds
    namespace: str | None = None
    query: str = ""
    ref: ClusterRef = field(default_factory=ClusterRef)
    """The cluster that the commands on a page are for."""
    timeline: Sequence[FleetEvent] | None = None
    """Oldest first. Without one, the events page has the fleet's own."""
    timeline_note: str = ""
    guard: GuardLink | None = None

    def matches_filter(self, text: Callable[[], str], labels: Mapping[str, str] = {}) -> bool:
        """Whether a row matches the filter: by its `labels` for a label selector, or else by `text()`."""
        if not self.query:
            return True
        if (selector := _selector(self.query)) is not None:
            return selector.matches(labels)
        row_text = text().lower()
        return all(word in row_text for word in self.query.lower().split())

    def empty_text(self, otherwise: str) -> str:
        """Return the text for an empty table. That is `otherwise`, unless there is a more specific cause."""
        if self.fleet.loading:
            return "Loading…"
        if self.query:
            return f"Nothing matches {self.query}. Esc clears the filter."
        if self.fleet.past and not self.fleet.nodes:
            return "There is no data for this time."
        return otherwise if self.fleet.connected else "Waiting for the API server."


class PerNodeCache(Generic[T]):
    """A cache of one value per node, kept until that node changes. Most do not change between frames."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[NodeView, T]] = {}

    def each(self, fleet: Fleet, make: Callable[[NodeView], T]) -> list[T]:
        """Return `make(view)` for each node of the fleet, calling `make` only for nodes that changed."""
        previous = self._entries
        self._entries = {
            view.name: entry
            if (entry := previous.get(view.name)) and entry[0] is view
            else (view, make(view))
            for view in fleet.nodes
        }
        return [value for _, value in self._entries.values()]
