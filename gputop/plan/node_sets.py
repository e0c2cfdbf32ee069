"""Sets of nodes as the bits of an integer, so that one operation filters thousands of nodes."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from gputop.plan.residents import Residents
from gputop.plan.simulated_node import SimulatedNode

Key = TypeVar("Key", bound=Hashable)

NodeSet = int
"""Bit N is set if the node at position N of `Residents.hosts` is in the set."""


def members(nodes: NodeSet) -> Iterator[int]:
    """Yield the positions of the nodes, lowest first."""
    bits, position = f"{nodes:b}"[::-1], -1
    while (position := bits.find("1", position + 1)) >= 0:
        yield position


def singles(nodes: NodeSet) -> Iterator[NodeSet]:
    """Yield a set for each of the nodes."""
    for position in members(nodes):
        yield 1 << position


def first_member(nodes: NodeSet) -> int:
    return (nodes & -nodes).bit_length() - 1


def union(sets: Iterable[NodeSet]) -> NodeSet:
    nodes = 0
    for each in sets:
        nodes |= each
    return nodes


def group(keys: Iterable[Key]) -> dict[Key, NodeSet]:
    """Return the nodes that have each key, given the key of every node in turn."""
    groups: dict[Key, NodeSet] = {}
    for position, key in enumerate(keys):
        groups[key] = groups.get(key, 0) | 1 << position
    return groups


class Grouping(Generic[Key]):
    """The nodes, grouped by something that changes as pods come and go."""

    def __init__(self, residents: Residents, key_of: Callable[[SimulatedNode], Key]) -> None:
        self._residents = residents
        self._key_of = key_of
        self._changes_seen = len(residents.changes)
        self._keys = [key_of(host) for host in residents.hosts]
        self._groups = group(self._keys)

    def groups(self) -> Mapping[Key, NodeSet]:
        """Return the nodes that have each key now."""
        changes, groups = self._residents.changes, self._groups
        for position in {change.position for change in changes[self._changes_seen :]}:
            old, new = self._keys[position], self._key_of(self._residents.hosts[position])
            if new != old:
                self._keys[position] = new
                groups[new] = groups.get(new, 0) | 1 << position
                groups[old] ^= 1 << position
                if not groups[old]:
                    del groups[old]
        self._changes_seen = len(changes)
        return groups
