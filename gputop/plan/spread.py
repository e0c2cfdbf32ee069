"""The fewest moves that bring every card under its limits, or as near as can be.

A greedy pass relieves the worst card first. Where the fleet is small enough, a search over every order
of moves then looks for a lower peak or a shorter plan.
"""

from collections.abc import Callable, Iterator
from itertools import islice

from gputop.model.objects import Pod
from gputop.plan.board import MIN_GAIN, Board, Move, gains
from gputop.plan.pressure import Level

DESTINATIONS_WEIGHED = 6
SEARCH_WIDTH = 150
"""With more pairs of a movable pod and a node than this, the greedy plan stands."""
SEARCH_STEPS = 12_000
"""Such pairs looked at. A count and not a time, so that the same fleet always gives the same plan."""

Score = tuple[int, tuple[float, ...]]


def overloaded(board: Board) -> list[Level]:
    """Worst first."""
    levels = (
        level for node in board.sources for level in board.levels.get(node, ()) if level.over(board.limit)
    )
    return sorted(levels, key=lambda level: (-max(level.pressure, board.limit), -level.crowd, level.name))


def pointless(board: Board, pod: Pod, source: Level) -> str:
    """Why taking the pod off its card would not help; empty if it would."""
    if source.crowd:
        return ""
    if not source.hot(board.limit):
        return "its card is within the limits"
    if source.sessions <= 1:
        return "is the card's only holder"
    if not gains(source, board.relieved(pod, source)):
        return f"moving it would gain under {MIN_GAIN * 100:.0f} points"
    return ""


def spread(board: Board) -> None:
    """Leave the best moves on the board."""
    width = sum(len(_movable(board, level)) for level in islice(overloaded(board), SEARCH_WIDTH))
    undos = _greedy(board)
    if not undos or width * len(board.levels) > SEARCH_WIDTH:
        return
    search = _Search(board)
    while undos:
        undos.pop()()
    search.run()
    for move in search.best:
        board.apply(move.pod, move.source, move.target)


def _movable(board: Board, source: Level) -> list[Pod]:
    # Which of several cards an arrival got is not known, so neither is which of them is hot.
    if len(board.levels[source.node]) > 1 and board.received(source.node):
        return []
    return [pod for pod in board.holders(source) if not board.hold(pod)]


def _useful(board: Board, source: Level) -> Iterator[Pod]:
    return (pod for pod in _movable(board, source) if not pointless(board, pod, source))


def _deletion_cost(pod: Pod) -> int:
    text = pod.metadata.annotations.get("controller.kubernetes.io/pod-deletion-cost", "0")
    return int(text) if len(text) < 12 and text.removeprefix("-").isdecimal() else 0


def _best_move(board: Board, source: Level) -> tuple[Pod, str] | None:
    """Overload no destination if that can be helped; relieve the most; then disturb the least."""
    ranked = []
    for pod in _movable(board, source):
        options = list(islice(board.destinations(pod, source), DESTINATIONS_WEIGHED))
        if options and not pointless(board, pod, source):
            there, node = min(options)
            here = max(board.relieved(pod, source).pressure, board.limit)
            peak = max(here, there) if there > board.limit else 0
            ranked.append(((peak, here, _deletion_cost(pod), there, pod.key), pod, node))
    return min(ranked, key=lambda entry: entry[0])[1:] if ranked else None


def _greedy(board: Board) -> list[Callable[[], None]]:
    undos: list[Callable[[], None]] = []
    stuck: set[str] = set()
    stuck_since = 0
    while len(undos) < board.options.max_moves:
        for source in overloaded(board):
            if source.name in stuck:
                continue
            if found := _best_move(board, source):
                undos.append(board.apply(found[0], source, found[1]))
                break
            stuck.add(source.name)
        else:
            if stuck_since == len(undos):
                break
            # A move since may have made room for a card that was stuck.
            stuck, stuck_since = set(), len(undos)
    return undos


def _score(board: Board) -> Score:
    over = overloaded(board)
    return sum(level.crowd for level in over), tuple(
        level.pressure for level in over if level.hot(board.limit)
    )


class _Search:
    """Starts from the moves that are on the board as the best known."""

    def __init__(self, board: Board) -> None:
        self.best: list[Move] = list(board.moves)
        self._board = board
        self._steps = 0
        self._score = _score(board)
        self._seen: set[frozenset[tuple[str, str]]] = set()

    def run(self) -> None:
        board = self._board
        score, made = _score(board), len(board.moves)
        if (score, made) < (self._score, len(self.best)):
            self.best, self._score = list(board.moves), score
        if made >= board.options.max_moves:
            return
        over = overloaded(board)
        if self._score == (0, ()) and made + max(map(self._needs, over), default=0) >= len(self.best):
            return
        so_far = frozenset((move.pod.uid, move.target) for move in board.moves)
        for source in over:
            for pod in _useful(board, source):
                self._steps += len(board.levels)
                if self._steps > SEARCH_STEPS:
                    return
                for _, node in list(board.destinations(pod, source)):
                    state = so_far | {(pod.uid, node)}
                    if state not in self._seen:
                        self._seen.add(state)
                        undo = board.apply(pod, source, node)
                        self.run()
                        undo()

    def _needs(self, level: Level) -> int:
        """At least how many pods must leave a card."""
        board = self._board
        weights = sorted(
            (board.gauge.weight(board.demand(pod)) for pod in _movable(board, level)), reverse=True
        )
        used, count = level.used, 0
        while count < len(weights) and round(used / level.usable, 9) > board.limit:
            used -= weights[count]
            count += 1
        return max(count, level.crowd, 1)
