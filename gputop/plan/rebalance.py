"""A rebalance plan: the moves, each card before and after, and what holds the pods that stay."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gputop.model.errors import GputopError, InputError
from gputop.model.fleet import Fleet
from gputop.model.objects import Pod
from gputop.model.related import Related
from gputop.model.settings import Settings
from gputop.model.text import excerpt, suggestion
from gputop.plan.board import Board, Move, RebalanceOptions, without_load
from gputop.plan.cards import Demand
from gputop.plan.pack import close_empty_nodes, pack, tenants
from gputop.plan.pressure import Level
from gputop.plan.spread import overloaded, pointless, spread


class RebalancePlan(NamedTuple):
    moves: tuple[Move, ...]
    cards: tuple[tuple[Level, Level], ...]
    """Before, and after at worst."""
    over: tuple[Level, ...]
    """The cards that spread leaves over a limit."""
    held: tuple[tuple[Pod, str], ...]
    closed: Mapping[str, str]
    """Why a node is no destination."""

    @property
    def stuck(self) -> bool:
        return bool(self.over) and not self.moves


def refuse_partial_view(fleet: Fleet, action: str, *, readings: bool = True) -> None:
    """A plan that evicts of its own accord must rest on the whole of the right cluster."""
    if not fleet.connected:
        raise GputopError(f"Cannot {action}: the API server does not answer. Try again once it does.")
    if not fleet.pods_complete:
        raise GputopError(
            f"Cannot {action} without seeing every pod: the others would count as free room. "
            "Ask for 'list' and 'watch' on pods in all namespaces."
        )
    if readings and (
        foreign := next((view.name for view in fleet.nodes if view.foreign and not view.stale), None)
    ):
        raise GputopError(
            f"Cannot {action}: the readings for {foreign} belong to another cluster than {fleet.context}. "
            "Check --context and the feed."
        )


def plan_rebalance(
    fleet: Fleet, related: Related, settings: Settings, options: RebalanceOptions
) -> RebalancePlan:
    refuse_partial_view(fleet, "rebalance", readings=options.by == "load")
    board = Board(fleet, related, settings, options)
    if not board.levels:
        narrowed = f" matches {options.selector}" if options.selector else " was found"
        raise GputopError(f"No GPU node{narrowed}, so there is nothing to rebalance.")
    for name in board.sources:
        if name not in board.levels:
            raise InputError(
                f"{excerpt(name)} is no GPU node of this rebalance.{suggestion(name, board.levels)}"
            )
    if options.by == "load" and not any(board.levels.values()):
        kinds = {without_load(board.placement.hosts[name]) for name in board.levels}
        if all(kinds):
            raise GputopError(
                f"Every card has {' or '.join(sorted(kinds))}. Plan on counts with --by slices."
            )
        raise GputopError(
            "No card has a current VRAM reading. Check the feed, or plan on counts with --by slices."
        )
    return _plan(board)


def next_move(board: Board, remaining: Sequence[Move]) -> Move | None:
    """On a fresh board: the preview's next move while its rest still holds, else the first of a new plan."""
    packing = board.options.strategy == "pack"
    if packing:
        close_empty_nodes(board)
    undos = []
    for move in remaining:
        if (found := _still_valid(board, move)) is None:
            break
        undos.append(board.apply(*found, move.target))
    else:
        if not (packing and any(tenants(board, move.source.node) for move in remaining)):
            return board.moves[0] if board.moves else None
    while undos:
        undos.pop()()
    return next(iter(_plan(board).moves), None)


def expectations(done: Sequence[tuple[Move, Pod]]) -> dict[str, Demand]:
    """What each replacement is to use, by its uid."""
    return {replacement.uid: move.demand._replace(uid=replacement.uid) for move, replacement in done}


def _still_valid(board: Board, move: Move) -> tuple[Pod, Level] | None:
    source = next(
        (each for each in board.levels.get(move.source.node, ()) if each.gpu == move.source.gpu), None
    )
    pod = board.placement.hosts[source.node].pods.get(move.pod.uid) if source else None
    if source is None or pod is None or board.hold(pod):
        return None
    if board.options.strategy == "spread" and pointless(board, pod, source):
        return None
    return None if isinstance(board.landing(pod, move.target, source), str) else (pod, source)


def _plan(board: Board) -> RebalancePlan:
    closed = dict(board.closed)
    if board.options.strategy == "pack":
        over, held = [], pack(board)
    else:
        spread(board)
        over = overloaded(board)
        held = list(
            {pod.uid: (pod, _why(board, pod, card)) for card in over for pod in board.holders(card)}.values()
        )
    cards = (
        pair for node, before in board.before.items() for pair in zip(before, board.levels[node], strict=True)
    )
    return RebalancePlan(tuple(board.moves), tuple(cards), tuple(over), tuple(held), closed)


def _why(board: Board, pod: Pod, source: Level) -> str:
    if why := board.hold(pod):
        return why
    if len(board.moves) >= board.options.max_moves:
        return f"the plan has all of its moves (--max-moves {board.options.max_moves})"
    return pointless(board, pod, source) or board.why_nowhere(pod, source)
