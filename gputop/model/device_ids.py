"""The ids under which device plugins and DRA hand out cards."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gputop.model.readings import GpuFacts
from gputop.util.errors import InputError
from gputop.util.text import excerpt

_N = r"(\d{1,6})"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_HAMI = re.compile(rf"(GPU-{_UUID})-{_N}", re.ASCII)
_OLD_MIG = re.compile(rf"MIG-(GPU-[\w-]+)/{_N}/\d+(?:::{_N})?", re.ASCII)
_PLUGIN = re.compile(rf"((?:GPU|MIG)-[\w-]+)(?:::{_N})?", re.ASCII)
_GKE = re.compile(rf"nvidia{_N}(?:/gi{_N})?(?:/vgpu{_N})?", re.ASCII)
_DRA = re.compile(rf"gpu-{_N}(?:-mig-([\w-]{{1,40}})-\d{{1,6}}-\d{{1,6}})?", re.ASCII)


class DeviceId(NamedTuple):
    """What an id says by itself. It names its card by `uuid` or by `minor`."""

    uuid: str = ""
    minor: int | None = None
    mig: int | None = None
    replica: int | None = None
    mig_profile: str = ""


class Device(NamedTuple):
    """A card, or one MIG instance of it."""

    uuid: str
    mig: int | None = None


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)


@lru_cache(maxsize=8192)
def parse_device_id(text: str) -> DeviceId:
    if found := _HAMI.fullmatch(text):
        return DeviceId(found[1], replica=int(found[2]))
    if found := _OLD_MIG.fullmatch(text):
        return DeviceId(found[1], mig=int(found[2]), replica=_number(found[3]))
    if found := _PLUGIN.fullmatch(text):
        return DeviceId(found[1], replica=_number(found[2]))
    if found := _GKE.fullmatch(text):
        return DeviceId(minor=int(found[1]), mig=_number(found[2]), replica=_number(found[3]))
    if found := _DRA.fullmatch(text):
        return DeviceId(minor=int(found[1]), mig_profile=found[2] or "")
    raise InputError(f"{excerpt(text)} is not the id of an NVIDIA card or MIG instance.")


@lru_cache(maxsize=256)
def _letters(profile: str) -> str:
    return re.sub(r"[\W_]", "", profile)


def instances_like(card: GpuFacts, profile: str) -> list[int]:
    """NVML writes `1g.5gb+me`, the device plugin `1g.5gb.me`, and DRA leaves out the dots."""
    return [one.id for one in card.instances if _letters(one.profile) == _letters(profile)]


def find_device(device: DeviceId, cards: Sequence[GpuFacts]) -> Device | None:
    for card in cards:
        minor = card.index if card.minor is None else card.minor
        if card.uuid == device.uuid or minor == device.minor:
            if not device.mig_profile:
                return Device(card.uuid, device.mig)
            # DRA names an instance by profile and place. NVML does not give the place without privileges.
            same = instances_like(card, device.mig_profile)
            return Device(card.uuid, same[0] if len(same) == 1 else None)
        for instance in card.instances:
            if device.uuid in instance.uuids:
                return Device(card.uuid, instance.id)
    return None
