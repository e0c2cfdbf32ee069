"""How many slices each card or MIG instance is cut into, and which of them are healthy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gputop.model.devices import DRA_DRIVER, Device, find_device, parse_device_id
from gputop.model.errors import InputError
from gputop.model.inventory import Inventory, gpu_capacity
from gputop.model.readings import CardReading
from gputop.node.inputs import NodeInputs


class Slots(NamedTuple):
    replicas: int
    healthy: frozenset[int] | None = None
    """Replica numbers, with 0 for a whole device. None where the kubelet does not say."""

    def unhealthy(self) -> set[int]:
        return set() if self.healthy is None else set(range(self.replicas)) - self.healthy


class Locator:
    """Finds the device and replica that an id names. Ids repeat from one reading to the next."""

    def __init__(self, cards: Sequence[CardReading]) -> None:
        self._cards = cards
        self._devices: dict[object, Device | None] = {
            vgpu.uuid: Device(card.uuid) for card in cards for vgpu in card.vgpus
        }

    def find(self, device_id: str) -> tuple[Device | None, int | None]:
        try:
            parsed = parse_device_id(device_id)
        except InputError:
            return self._devices.get(device_id), None
        key = (parsed.uuid, parsed.minor, parsed.mig, parsed.mig_profile)
        if key not in self._devices:
            self._devices[key] = find_device(parsed, self._cards)
        return self._devices[key], parsed.replica


@dataclass
class _Pool:
    """The devices behind one resource name."""

    healthy: dict[Device, set[int]] = field(default_factory=dict)
    highest_held: int = 0
    numbered: bool = False

    @property
    def highest(self) -> int:
        """A pod can hold a number from before the replicas were lowered, so offered ids count first."""
        return max((max(numbers) for numbers in self.healthy.values() if numbers), default=self.highest_held)


def _pools(inputs: NodeInputs, locator: Locator) -> dict[str, _Pool]:
    pools: dict[str, _Pool] = {}
    if inputs.allocation is None:
        return pools
    offered = [
        (name, one, True) for name, ids in (inputs.allocation.allocatable or {}).items() for one in ids
    ]
    held = [(one.resource, one.device_id, False) for one in inputs.allocation.holdings]
    for resource, device_id, healthy in offered + held:
        device, replica = locator.find(device_id)
        if device is None or resource == DRA_DRIVER:
            continue
        pool = pools.get(resource) or pools.setdefault(resource, _Pool())
        pool.numbered |= replica is not None
        numbers = pool.healthy.setdefault(device, set())
        if healthy:
            numbers.add(replica or 0)
        else:
            pool.highest_held = max(pool.highest_held, replica or 0)
    return pools


def lay_out(
    cards: Sequence[CardReading],
    inputs: NodeInputs,
    inventory: Inventory,
    locator: Locator,
    before: Mapping[Device, Slots],
) -> dict[Device, Slots]:
    """The kubelet drops an unhealthy id from its list, so the count rests on the node's capacity.

    Without a Node object it is the most that was seen.
    """
    whole = [Device(card.uuid) for card in cards if not card.mig_enabled and not card.vgpus]
    capacity = (
        {name: count for name, count in gpu_capacity(inputs.node).items() if count} if inputs.node else {}
    )
    health_known = inputs.allocation is not None and inputs.allocation.allocatable is not None
    pools = _pools(inputs, locator)
    unlisted = [device for device in whole if not any(device in pool.healthy for pool in pools.values())]
    slots: dict[Device, Slots] = {}
    # After a rename, pods go on holding ids under the old name. The name on offer is laid out last, and wins.
    for resource, pool in sorted(pools.items(), key=lambda item: any(item[1].healthy.values())):
        devices, count = list(pool.healthy), None
        if resource in capacity:
            spare = unlisted if devices[0].mig is None else []
            devices, count = _divide(capacity[resource], devices, spare, pool)
        if count is None and (health_known or not pool.numbered):
            kept = [
                before[one].replicas for one in devices if one in before and pool.numbered and not inputs.node
            ]
            count = max([pool.highest + 1, *kept])
        for device in devices if count else ():
            slots[device] = Slots(
                count or 0, frozenset(pool.healthy.get(device, ())) if health_known else None
            )
    nothing = frozenset[int]() if health_known else None
    if inputs.node is None:
        return {one: Slots(before[one].replicas, nothing) for one in unlisted if one in before} | slots
    total = sum(count for name, count in capacity.items() if "/mig-" not in name)
    alike = inventory.cards in (None, len(cards)) and not (
        inventory.cards is None and "mig" in inventory.sharing
    )
    if not pools and whole and alike and total and total % len(whole) == 0:
        return {device: Slots(total // len(whole), nothing) for device in whole}
    return slots


def _divide(
    capacity: int, listed: list[Device], unlisted: list[Device], pool: _Pool
) -> tuple[list[Device], int | None]:
    """A card with no id on offer is either wholly unhealthy or not the plugin's. The capacity tells which."""
    for devices in (listed + unlisted, listed):
        count, rest = divmod(capacity, len(devices))
        if not rest and count > pool.highest and (pool.numbered or count == 1):
            return devices, count
    return listed, None
