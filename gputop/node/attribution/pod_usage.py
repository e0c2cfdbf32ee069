"""Sum a pod's usage of one GPU over its processes or, for a virtual machine, over its vGPUs."""

from collections.abc import Iterable, Sequence
from typing import Any

from gputop.model.readings import GpuReading, ProcessReading, Vgpu


def total(parts: Iterable[object], name: str) -> Any:
    """Sum an attribute over `parts`. Returns None if it is unknown for any of them."""
    result = 0
    for part in parts:
        if (value := getattr(part, name)) is None:
            return None
        result += value
    return result


def total_ratio(parts: Iterable[object], name: str) -> float | None:
    """Like `total`, but at most 1."""
    return _at_most_1(total(parts, name))


def _at_most_1(ratio: float | None) -> float | None:
    return ratio if ratio is None or ratio <= 1 else 1


def _merged(parts: Sequence[ProcessReading | Vgpu]) -> ProcessReading:
    """One process that uses as much as all the parts together."""
    return ProcessReading(
        pid=0,
        memory_used_bytes=total(parts, "memory_used_bytes"),
        utilization_ratio=total(parts, "utilization_ratio"),
        encoder_utilization_ratio=total(parts, "encoder_utilization_ratio"),
        decoder_utilization_ratio=total(parts, "decoder_utilization_ratio"),
        streams=tuple(stream for part in parts for stream in part.streams),
    )


def summed_usage(reading: GpuReading, parts: Sequence[ProcessReading | Vgpu]) -> dict[str, Any]:
    """Return the usage, keyed by field of `PodUse`."""
    whole = parts[0] if len(parts) == 1 else _merged(parts)
    usage = {
        "memory_used_bytes": whole.memory_used_bytes,
        "utilization_ratio": _at_most_1(whole.utilization_ratio),
        "decoder_utilization_ratio": _at_most_1(whole.decoder_utilization_ratio),
    }
    streams = whole.streams
    if reading.has_encoder is False:
        usage["streaming"] = bool(streams)
        return usage
    encoder = usage["encoder_utilization_ratio"] = _at_most_1(whole.encoder_utilization_ratio)
    sessions = 0
    fps: float = 0
    latency: float = 0
    for stream in streams:
        if stream.kind == "encoder":
            sessions += 1
            fps += stream.fps
            latency = max(latency, stream.latency_seconds)
    known = reading.streams_known or not parts
    usage["encoder_sessions"] = sessions if known else None
    usage["encoder_fps"] = fps / sessions if sessions else None
    # A session that encoded no frame in the last second reports a latency of 0.
    usage["encoder_latency_seconds"] = latency or None
    if streams or encoder:
        usage["streaming"] = True
    else:
        usage["streaming"] = False if known else None
    return usage
