"""Plans on seeded fleets, replayed by plain arithmetic that shares no code with the planner."""

import itertools
import random

import pytest

from gputop.model.settings import SessionsTarget, Settings, Targets
from gputop.util.units import MIB
from tests.lab.tools import repeats
from tests.plan.fleets import fleet, node, pod, rebalance

CARD = 10_000
MOST_SESSIONS = 4
SETTINGS = Settings(targets=Targets(sessions=SessionsTarget(max=MOST_SESSIONS)))
TAINT = {"taints": [{"key": "team", "effect": "NoSchedule"}]}
HOLDS = ({"owner": None}, {"streaming": True}, {"meta": {"annotations": {"gputop.io/do-not-move": "true"}}})


def rough_fleet(draw):
    """Return the fleet, and the names of the pods that must stay."""
    views, fixed = [], set()
    for name in "abcdef"[: draw.randint(2, 6)]:
        cards, replicas, tenants = draw.choice([1, 1, 2, 3]), draw.choice([3, 6]), []
        for card in range(cards):
            room = CARD
            for number in range(draw.randint(0, replicas)):
                size = draw.randint(0, min(room, 5000))
                room -= size
                hold = draw.choice(HOLDS) if draw.random() < 0.2 else {}
                spec = {"nodeSelector": {"zone": "x"}} if draw.random() < 0.2 else {}
                tenants.append(pod(f"{name}{card}{number}", size, card=card, cpu="1", spec=spec, **hold))
                fixed.update([tenants[-1].use.name] if hold else [])
        flaw = draw.choice([{"spec": TAINT}, {"spec": {"unschedulable": True}}, {"stale": True}, *[{}] * 8])
        shape = {"cards": cards, "replicas": replicas, "cpu": len(tenants) + draw.randint(0, 4)}
        views.append(node(name, tenants, labels={"zone": draw.choice("xy")}, **shape, **flaw))
    return fleet(*views, node("z", spec=TAINT)), fixed


def land(worlds, target, name, size):
    """Every way that the device plugin may place the pod. A world is each node's cards' pods."""
    for world in worlds:
        cards = world[target]
        for index, card in enumerate(cards):
            if len(card) == min(map(len, cards)):
                yield world | {target: [*cards[:index], card | {name: size}, *cards[index + 1 :]]}, index


def batches(count, size):
    """Seeds in small batches, so that no test comes near the timeout on a busy machine."""
    return repeats([range(start, min(start + size, count)) for start in range(0, count, size)])


@pytest.mark.parametrize(
    ("strategy", "seeds"),
    [*(("spread", seeds) for seeds in batches(120, 10)), *(("pack", seeds) for seeds in batches(250, 25))],
    ids=str,
)
def test_no_plan_breaks_a_constraint_or_moves_a_pod_twice(strategy, seeds):
    total = 0
    for seed in seeds:
        draw = random.Random(seed)
        (cluster, fixed), limit, most = rough_fleet(draw), draw.choice([0.5, 0.8]), draw.randint(1, 6)
        plan = rebalance(cluster, settings=SETTINGS, strategy=strategy, max_pressure=limit, max_moves=most)
        names = [move.pod.name for move in plan.moves]
        assert len(set(names)) == len(names) <= most, seed
        assert fixed.isdisjoint(names), seed
        start = {
            view.name: [
                {use.name: use.memory_used_bytes // MIB for use in gpu.pods} for gpu in view.last_gpus
            ]
            for view in cluster.nodes
        }
        worlds = [start]
        for move in plan.moves:
            name, source, target = move.pod.name, move.pod.spec.node_name, cluster.by_name[move.target]
            assert not any([target.stale, cluster.by_name[source].stale, target.name == source]), seed
            assert not any([target.node.spec.taints, target.node.spec.unschedulable]), seed
            assert (move.pod.spec.node_selector or {}).items() <= target.labels.items(), seed
            size = next(card[name] for card in start[source] if name in card)
            fill = max(sum(card.values()) for world in worlds for card in world[source] if name in card)
            ceiling = limit * CARD if strategy == "pack" else max(limit * CARD, fill - 500)
            worlds = [
                world | {source: [{k: v for k, v in card.items() if k != name} for card in world[source]]}
                for world in worlds
            ]
            landed = list(land(worlds, target.name, name, size))
            for world, index in landed:
                card = world[target.name][index]
                assert sum(card.values()) <= ceiling, seed
                assert len(card) <= min(MOST_SESSIONS, target.gpus[0].replicas), seed
                assert sum(map(len, world[target.name])) * 1000 <= target.node.allocatable["cpu"], seed
            worlds = [world for world, _ in landed]
        if strategy == "pack":
            assert not any(any(worlds[0][move.source.node]) for move in plan.moves), seed
        total += len(names)
    assert total > 0, "these seeds made no move, and so checked nothing"


def score(cards, limit):
    return tuple(sorted((sum(card) for card in cards if sum(card) > limit), reverse=True))


def brute_force(cards, limit, most):
    """Try every order of moves. A card is a list of sizes."""
    best, layer = (score(cards, limit), 0), {tuple(map(tuple, cards))}
    for made in range(1, most + 1):
        following = set()
        for state in layer:
            for source, target in itertools.permutations(range(len(state)), 2):
                here, there = state[source], state[target]
                if sum(here) <= limit or len(here) < 2 or len(there) >= MOST_SESSIONS:
                    continue
                for index, size in enumerate(here):
                    if not isinstance(size, Moved) and size >= 500 and sum(there) + size <= sum(here) - 500:
                        after = list(state)
                        after[source], after[target] = here[:index] + here[index + 1 :], (*there, Moved(size))
                        following.add(tuple(after))
        layer = following
        best = min([best, *((score(state, limit), made) for state in layer)])
    return best


class Moved(int):
    def __hash__(self):
        return hash(-self)


@pytest.mark.parametrize("seeds", batches(400, 25), ids=str)
def test_spread_is_as_good_as_brute_force_on_small_fleets(seeds):
    lengths = set()
    for seed in seeds:
        draw = random.Random(seed)
        cards = [
            [draw.randrange(300, 2500, 100) + 1000 * (count < 4) for _ in range(count)]
            for count in (4, *(draw.randint(0, 4) for _ in range(draw.randint(1, 3))))
        ]
        cards = [card if sum(card) <= CARD else card[1:] for card in cards]
        views = [
            node(f"n{n}", [pod(f"p{n}{i}", size) for i, size in enumerate(card)])
            for n, card in enumerate(cards)
        ]
        limit = draw.choice([4000, 5000, 6000])
        plan = rebalance(fleet(*views), settings=SETTINGS, max_pressure=limit / CARD, max_moves=4)
        reached = score([[after.used / MIB] for _, after in plan.cards], limit)
        assert (reached, len(plan.moves)) == brute_force(cards, limit, 4), (seed, cards, limit)
        lengths.add(len(plan.moves))
    assert len(lengths) >= 3, "these seeds are too much alike"


@pytest.mark.parametrize("seeds", batches(300, 50), ids=str)
def test_pack_empties_a_node_whenever_brute_force_can(seeds):
    outcomes = set()
    for seed in seeds:
        draw = random.Random(seed)
        cards = [
            [draw.randrange(500, 3300, 100) for _ in range(draw.randint(1, 3))]
            for _ in range(draw.randint(2, 4))
        ]
        views = [
            node(f"n{n}", [pod(f"p{n}{i}", size) for i, size in enumerate(card)])
            for n, card in enumerate(cards)
        ]

        def fits(others, sizes, places):
            added = [
                [size for size, place in zip(sizes, places, strict=True) if place == n]
                for n in range(len(others))
            ]
            pairs = zip(others, added, strict=True)
            return all(
                sum(old + new) <= 7000 and len(old + new) <= MOST_SESSIONS for old, new in pairs if new
            )

        possible = any(
            fits(cards[:n] + cards[n + 1 :], card, places)
            for n, card in enumerate(cards)
            for places in itertools.product(range(len(cards) - 1), repeat=len(card))
        )
        plan = rebalance(fleet(*views), settings=SETTINGS, strategy="pack", max_pressure=0.7)
        assert bool(plan.moves) == possible, (seed, cards)
        outcomes.add(possible)
    assert outcomes == {True, False}
