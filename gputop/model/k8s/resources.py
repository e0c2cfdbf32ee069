"""Resource names, and sums of resource amounts."""

from collections.abc import Mapping
from functools import lru_cache

from gputop.util.units import parse_milli, parse_quantity

Quantities = dict[str, str | int | float]
"""The API server sends strings; a file written by hand may hold numbers."""

# Resources under nvidia.com that are not GPUs: HAMi's memory and core shares, NVSwitches, NICs and the like.
_NOT_GPUS = ("gpumem", "gpucores", "priority", "nvswitch", "hostdev", "mlnx", "roce", "rdma", "sriov")


@lru_cache(maxsize=1024)
def is_gpu_resource(name: str) -> bool:
    """True for an extended resource that counts GPUs: whole, shared, renamed, MIG, Kata or KubeVirt."""
    vendor, _, kind = name.partition("/")
    return vendor == "nvidia.com" and bool(kind) and not any(word in kind.lower() for word in _NOT_GPUS)


def is_mig_resource(name: str) -> bool:
    """True for a name such as `nvidia.com/mig-1g.5gb`. The `single` MIG strategy uses the plain name."""
    return "/mig-" in name


def mig_profile(name: str) -> str:
    """The MIG profile in a resource name, such as `3g.40gb` in `nvidia.com/mig-3g.40gb.shared`, or empty."""
    return name.partition("/mig-")[2].removesuffix(".shared")


def amounts(quantities: Quantities) -> dict[str, int]:
    """Parse resource quantities: CPU in millicores, all else in whole units."""
    return {
        name: parse_milli(value) if name == "cpu" else parse_quantity(value)
        for name, value in quantities.items()
    }


def add_into(total: dict[str, int], more: Mapping[str, int]) -> dict[str, int]:
    """Add each amount of `more` to `total` in place, and return `total`."""
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def raise_to(peak: dict[str, int], other: Mapping[str, int]) -> dict[str, int]:
    """Raise each amount of `peak` to at least that of `other` in place, and return `peak`."""
    for name, amount in other.items():
        peak[name] = max(peak.get(name, 0), amount)
    return peak
