"""The spread strategy: the fewest moves that bring every GPU under its limits, or as near as possible.

A greedy pass relieves the worst GPU first. If the fleet is small enough, a search over every order of moves
then looks for a lower peak or a shorter plan.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal

from gputop.model.k8s.objects import Pod
from gputop.plan.rebalance.pressure import GpuPressure
from gputop.plan.rebalance.state import MIN_GAIN, Move, RebalanceState, is_worth_moving
from gputop.plan.why import Why

DESTINATIONS_WEIGHED = 6
SEARCH_WIDTH = 150
"""With more (movable pod, node) pairs than this, the search is skipped and the greedy plan is used."""
SEARCH_STEPS = 12_000
"""The most pairs that the search examines. Unlike a time limit, a count keeps plans deterministic."""

Score = tuple[int, tuple[float, ...]]


def overloaded(state: RebalanceState) -> list[GpuPressure]:
    """Return the source GPUs that are over a limit, worst first."""
    levels = (
        level for node in state.sources for level in state.levels.get(node, ()) if level.over(state.limit)
    )
    return sorted(
        levels, key=lambda level: (-max(level.pressure, state.limit), -level.excess_sessions, level.name)
    )


def why_move_is_useless(state: RebalanceState, pod: Pod, source: GpuPressure) -> Why | Literal[""]:
    """Return why moving the pod off its GPU would not help, or an empty string if it would."""
    if source.excess_sessions:
        return state.why_retaken(pod)
    if not source.above_limit(state.limit):
        return Why("its GPU is within the limits", "within_limits")
    if source.sessions <= 1:
        return Why("is the only session on its GPU", "only_session")
    if not is_worth_moving(source, state.relieved(pod, source)):
        return Why(f"moving it would lower the pressure by under {MIN_GAIN * 100:.0f} points", "no_gain")
    return state.why_retaken(pod)


def spread(state: RebalanceState) -> None:
    """Find the best moves and apply them to `state`."""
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
    # It is unknown which of several GPUs an added pod got, and so which of them is over the limit.
    if len(state.levels[source.node]) > 1 and state.received(source.node):
        return []
    return [pod for pod in state.holders(source) if not state.blockers(pod)]


def _worth_moving(state: RebalanceState, source: GpuPressure) -> Iterator[Pod]:
    return (pod for pod in _movable(state, source) if not why_move_is_useless(state, pod, source))


def _deletion_cost(pod: Pod) -> int:
    text = pod.metadata.annotations.get("controller.kubernetes.io/pod-deletion-cost", "0")
    return int(text) if len(text) < 12 and text.removeprefix("-").isdecimal() else 0


def _best_move(state: RebalanceState, source: GpuPressure) -> tuple[Pod, str] | None:
    """Return the best pod to move off `source`, and its destination.

    In order of priority: overload no destination, relieve the source the most, and disrupt the least.
    """
    ranked = []
    for pod in _movable(state, source):
        destinations = list(islice(state.destinations(pod, source), DESTINATIONS_WEIGHED))
        if destinations and not why_move_is_useless(state, pod, source):
            destination_pressure, node = min(destinations)
            source_pressure = max(state.relieved(pod, source).pressure, state.limit)
            peak = max(source_pressure, destination_pressure) if destination_pressure > state.limit else 0
            ranked.append(
                ((peak, source_pressure, _deletion_cost(pod), destination_pressure, pod.key), pod, node)
            )
    if not ranked:
        return None
    _, pod, node = min(ranked, key=lambda entry: entry[0])
    return pod, node


def _greedy(state: RebalanceState) -> list[Callable[[], None]]:
    """Apply the best move for the worst GPU, repeatedly. Return the functions that undo the moves."""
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
            # A later move may have freed capacity for a GPU that was stuck.
            stuck, stuck_since = set(), len(undos)
    return undos


def _score(state: RebalanceState) -> Score:
    """Return the excess sessions and the pressures that are over the limit. Lower is better."""
    over = overloaded(state)
    excess_sessions = sum(level.excess_sessions for level in over)
    return excess_sessions, tuple(level.pressure for level in over if level.above_limit(state.limit))


class _Search:
    """A depth-first search for a better plan than the moves that are applied when it is created."""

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
        if self._score == (0, ()) and made + max(map(self._min_moves_off, over), default=0) >= len(self.best):
            return
        so_far = frozenset((move.pod.uid, move.target) for move in state.moves)
        for source in over:
            for pod in _worth_moving(state, source):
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

    def _min_moves_off(self, level: GpuPressure) -> int:
        """Return a lower bound on how many pods must leave a GPU."""
        state = self._state
        weights = sorted(
            (state.gauge.weight(state.demand(pod)) for pod in _movable(state, level)), reverse=True
        )
        used, count = level.used, 0
        while count < len(weights) and round(used / level.usable, 9) > state.limit:
            used -= weights[count]
            count += 1
        return max(count, level.excess_sessions, 1)
