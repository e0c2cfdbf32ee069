"""The fewest moves that bring every card under its limits, or as near as can be.

A greedy pass relieves the worst card first. Where the fleet is small enough, a search over every order
of moves then looks for a lower peak or a shorter plan.
"""

from collections.abc import Callable, Iterator
from itertools import islice

from gputop.model.k8s.objects import Pod
from gputop.plan.rebalance.pressure import GpuPressure
from gputop.plan.rebalance.state import MIN_GAIN, Move, RebalanceState, is_worth_moving

DESTINATIONS_WEIGHED = 6
SEARCH_WIDTH = 150
"""With more pairs of a movable pod and a node than this, the greedy plan stands."""
SEARCH_STEPS = 12_000
"""Such pairs looked at. A count and not a time, so that the same fleet always gives the same plan."""

Score = tuple[int, tuple[float, ...]]


def overloaded(state: RebalanceState) -> list[GpuPressure]:
    """Worst first."""
    levels = (
        level for node in state.sources for level in state.levels.get(node, ()) if level.over(state.limit)
    )
    return sorted(levels, key=lambda level: (-max(level.pressure, state.limit), -level.crowd, level.name))


def why_move_is_useless(state: RebalanceState, pod: Pod, source: GpuPressure) -> str:
    """Why taking the pod off its card would not help; empty if it would."""
    if source.crowd:
        return ""
    if not source.hot(state.limit):
        return "its card is within the limits"
    if source.sessions <= 1:
        return "is the card's only holder"
    if not is_worth_moving(source, state.relieved(pod, source)):
        return f"moving it would gain under {MIN_GAIN * 100:.0f} points"
    return ""


def spread(state: RebalanceState) -> None:
    """Leave the best moves on the board."""
    width = sum(len(_movable(state, level)) for level in islice(overloaded(state), SEARCH_WIDTH))
    undos = _greedy(state)
    if not undos or width * len(state.levels) > SEARCH_WIDTH:
        return
    search = _Search(state)
    while undos:
        undos.pop()()
    search.run()
    for move in search.best:
        state.apply(move.pod, move.source, move.target)


def _movable(state: RebalanceState, source: GpuPressure) -> list[Pod]:
    # Which of several cards an arrival got is not known, so neither is which of them is hot.
    if len(state.levels[source.node]) > 1 and state.received(source.node):
        return []
    return [pod for pod in state.holders(source) if not state.blockers(pod)]


def _useful(state: RebalanceState, source: GpuPressure) -> Iterator[Pod]:
    return (pod for pod in _movable(state, source) if not why_move_is_useless(state, pod, source))


def _deletion_cost(pod: Pod) -> int:
    text = pod.metadata.annotations.get("controller.kubernetes.io/pod-deletion-cost", "0")
    return int(text) if len(text) < 12 and text.removeprefix("-").isdecimal() else 0


def _best_move(state: RebalanceState, source: GpuPressure) -> tuple[Pod, str] | None:
    """Overload no destination if that can be helped; relieve the most; then disturb the least."""
    ranked = []
    for pod in _movable(state, source):
        options = list(islice(state.destinations(pod, source), DESTINATIONS_WEIGHED))
        if options and not why_move_is_useless(state, pod, source):
            there, node = min(options)
            here = max(state.relieved(pod, source).pressure, state.limit)
            peak = max(here, there) if there > state.limit else 0
            ranked.append(((peak, here, _deletion_cost(pod), there, pod.key), pod, node))
    return min(ranked, key=lambda entry: entry[0])[1:] if ranked else None


def _greedy(state: RebalanceState) -> list[Callable[[], None]]:
    undos: list[Callable[[], None]] = []
    stuck: set[str] = set()
    stuck_since = 0
    while len(undos) < state.options.max_moves:
        for source in overloaded(state):
            if source.name in stuck:
                continue
            if found := _best_move(state, source):
                undos.append(state.apply(found[0], source, found[1]))
                break
            stuck.add(source.name)
        else:
            if stuck_since == len(undos):
                break
            # A move since may have made room for a card that was stuck.
            stuck, stuck_since = set(), len(undos)
    return undos


def _score(state: RebalanceState) -> Score:
    over = overloaded(state)
    return sum(level.crowd for level in over), tuple(
        level.pressure for level in over if level.hot(state.limit)
    )


class _Search:
    """Starts from the moves that are on the board as the best known."""

    def __init__(self, state: RebalanceState) -> None:
        self.best: list[Move] = list(state.moves)
        self._state = state
        self._steps = 0
        self._score = _score(state)
        self._seen: set[frozenset[tuple[str, str]]] = set()

    def run(self) -> None:
        state = self._state
        score, made = _score(state), len(state.moves)
        if (score, made) < (self._score, len(self.best)):
            self.best, self._score = list(state.moves), score
        if made >= state.options.max_moves:
            return
        over = overloaded(state)
        if self._score == (0, ()) and made + max(map(self._needs, over), default=0) >= len(self.best):
            return
        so_far = frozenset((move.pod.uid, move.target) for move in state.moves)
        for source in over:
            for pod in _useful(state, source):
                self._steps += len(state.levels)
                if self._steps > SEARCH_STEPS:
                    return
                for _, node in list(state.destinations(pod, source)):
                    moves = so_far | {(pod.uid, node)}
                    if moves not in self._seen:
                        self._seen.add(moves)
                        undo = state.apply(pod, source, node)
                        self.run()
                        undo()

    def _needs(self, level: GpuPressure) -> int:
        """At least how many pods must leave a card."""
        state = self._state
        weights = sorted(
            (state.gauge.weight(state.demand(pod)) for pod in _movable(state, level)), reverse=True
        )
        used, count = level.used, 0
        while count < len(weights) and round(used / level.usable, 9) > state.limit:
            used -= weights[count]
            count += 1
        return max(count, level.crowd, 1)
