"""The options of a rebalance."""

from typing import Literal

from gputop.model.base import Record


class RebalanceOptions(Record, frozen=True, kw_only=True):
    """Each field is the flag of that name."""

    strategy: Literal["spread", "pack"] = "spread"
    by: Literal["load", "slices"] = "load"
    max_pressure: float = 0.8
    max_moves: int = 5
    include_streaming: bool = False
    delete_emptydir_data: bool = False
    selector: str = ""
    """Of nodes: both sources and destinations."""
    sources: str = ""
    """Names of nodes, with commas. Empty for all."""
    namespace: str = ""
    timeout: float = 300
