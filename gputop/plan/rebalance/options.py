"""The options of a rebalance."""

from typing import Literal

from gputop.model.base import Record


class RebalanceOptions(Record, frozen=True, kw_only=True):
    """The options of a rebalance. Each field is the flag of that name."""

    strategy: Literal["spread", "pack"] = "spread"
    by: Literal["load", "slices"] = "load"
    max_pressure: float = 0.8
    max_moves: int = 5
    include_streaming: bool = False
    delete_emptydir_data: bool = False
    selector: str = ""
    """A node label selector. It limits both sources and destinations."""
    sources: str = ""
    """Comma-separated names of the nodes to move pods off. Empty for all."""
    namespace: str = ""
    timeout: float = 300
    show_all: bool = False
    """Affects only the preview."""
