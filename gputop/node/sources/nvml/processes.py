"""Read a GPU's processes: the three process lists, their utilisation, and encoder and capture sessions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gputop.model.readings import EncoderSession, ProcessKind, ProcessReading
from gputop.node.sources.nvml.calls import NvmlCalls
from gputop.node.sources.nvml.window import SampleWindow

_PID_MAX = 4194304
_CODECS = {0: "h264", 1: "hevc", 2: "av1"}
# _v2 has the same fields as _v3, whose records early 535 drivers garble.
_LISTS: dict[ProcessKind, tuple[str, ...]] = {
    "compute": ("nvmlDeviceGetComputeRunningProcesses_v2", "nvmlDeviceGetComputeRunningProcesses_v3"),
    "graphics": ("nvmlDeviceGetGraphicsRunningProcesses_v2", "nvmlDeviceGetGraphicsRunningProcesses_v3"),
    "mps": ("nvmlDeviceGetMPSComputeRunningProcesses_v2", "nvmlDeviceGetMPSComputeRunningProcesses_v3"),
}

Use = tuple[float | None, float | None, float | None]
"""The utilisation ratios of the SMs, the encoder and the decoder."""
_UNKNOWN: Use = (None, None, None)
_IDLE: Use = (0.0, 0.0, 0.0)


@dataclass(slots=True)
class ListedProcess:
    """One process, merged from the driver's compute, graphics and MPS lists."""

    kinds: list[ProcessKind] = field(default_factory=list)
    memory: int | None = None


Listing = dict[tuple[int, int | None], ListedProcess]
"""Processes by pid and MIG instance."""


def list_processes(
    calls: NvmlCalls, total_bytes: int | None, listing: Listing, mig: int | None = None
) -> bool:
    """Add the processes of a GPU or MIG instance to `listing`, and return whether it is complete.

    It is not when a list is unavailable, since a pod in that list would be mistaken for idle.
    """
    failures, complete = calls.failures, True
    for kind, names in _LISTS.items():
        records = calls.get(names, nothing=())
        # Older GPUs have no MPS, and most MIG instances no graphics.
        if records is None and (kind == "compute" or (mig is None and calls.refused(*names))):
            complete = False
        for record in records or ():
            pid, memory = record.pid, record.usedGpuMemory
            if not 0 < pid <= _PID_MAX or (memory or 0) > (total_bytes or 2**50):
                continue
            entry = listing.setdefault((pid, mig), ListedProcess())
            if kind not in entry.kinds:
                entry.kinds.append(kind)
            # Each list gives the process's whole memory.
            if memory is not None:
                entry.memory = max(entry.memory or 0, memory)
    return complete and calls.failures == failures


def read_utilization(calls: NvmlCalls, span: SampleWindow) -> dict[int, Use] | None:
    """Return utilisation by pid, or None if the driver reports none per process.

    The driver leaves out idle processes.
    """
    # The newer call reads one percentage point lower, so that 1.5 % would look idle. But the older has
    # been reported to read 0 under load on Blackwell.
    use = _read_use_with("nvmlDeviceGetProcessUtilization", calls, span)
    if use and any(map(any, use.values())):
        return use
    newer = _read_use_with("nvmlDeviceGetProcessesUtilizationInfo", calls, span)
    return newer if use is None or newer else use


def _read_use_with(name: str, calls: NvmlCalls, span: SampleWindow) -> dict[int, Use] | None:
    records = calls.get(name, since_us=span.since_us, nothing=())
    if records is None:
        return None
    by_pid: dict[int, list[tuple[int, int, int]]] = {}
    for record in records:
        pid = record.pid
        if 0 < pid <= _PID_MAX and record.timeStamp > span.since_us:
            percents = (record.smUtil, record.encUtil, record.decUtil)
            valid = by_pid.setdefault(pid, [])
            if max(percents) <= 100:
                valid.append(percents)
    return {pid: mean_use(valid) for pid, valid in by_pid.items()}


def mean_use(records: list[tuple[int, int, int]]) -> Use:
    """Average some records of SM, encoder and decoder percentages. Without any, the use is unknown."""
    if not records:
        return _UNKNOWN
    sm, encoder, decoder = records[0] if len(records) == 1 else map(sum, zip(*records, strict=True))
    whole = 100 * len(records)
    return sm / whole, encoder / whole, decoder / whole


def read_encoder_streams(
    calls: NvmlCalls, *, in_vgpus: bool = False
) -> list[tuple[int, EncoderSession]] | None:
    """Return each NVENC session with its pid, or None if the driver does not list them.

    With `in_vgpus`, it returns the sessions of virtual machines, each with its vGPU instance.
    """
    sessions = calls.get("nvmlDeviceGetEncoderSessions", nothing=())
    if sessions is None:
        return None
    return [
        (
            owner,
            EncoderSession(
                codec=_CODECS.get(session.codecType, ""),
                width=session.hResolution,
                height=session.vResolution,
                fps=session.averageFps,
                latency_seconds=session.encodeLatency / 1e6,
            ),
        )
        for owner, session in _with_owners(sessions, in_vgpus)
    ]


def read_capture_streams(calls: NvmlCalls, *, in_vgpus: bool = False) -> list[tuple[int, EncoderSession]]:
    """Return each frame capture (NvFBC) session with its pid or, with `in_vgpus`, its vGPU instance."""
    return [
        (
            owner,
            EncoderSession(
                kind="capture",
                width=session.hResolution,
                height=session.vResolution,
                fps=session.averageFPS,
                latency_seconds=session.averageLatency / 1e6,
            ),
        )
        for owner, session in _with_owners(calls.get("nvmlDeviceGetFBCSessions") or (), in_vgpus)
    ]


def _with_owners(sessions: Iterable[Any], in_vgpus: bool) -> list[tuple[int, Any]]:
    if in_vgpus:
        return [(session.vgpuInstance, session) for session in sessions if session.vgpuInstance]
    # The pid of a session in a virtual machine is the guest's, and could be anyone's here.
    return [
        (session.pid, session)
        for session in sessions
        if not session.vgpuInstance and 0 < session.pid <= _PID_MAX
    ]


def active_pids(use: dict[int, Use] | None, streams: list[tuple[int, EncoderSession]]) -> set[int]:
    """Return the pids that have a session or a valid utilisation record.

    Dead processes leave records with impossible values.
    """
    return {pid for pid, share in (use or {}).items() if share != _UNKNOWN} | {pid for pid, _ in streams}


def join(
    listing: Listing, use: dict[int, Use] | None, streams: list[tuple[int, EncoderSession]], *, encoder: bool
) -> tuple[ProcessReading, ...]:
    """Combine the process list, utilisation and sessions into one reading per process."""
    shares = {pid: _UNKNOWN if use is None else use.get(pid, _IDLE) for pid, _ in listing}
    # The driver's values are statistical, and can add up to more than the engine has.
    sums = [max(sum(filter(None, engine)), 1) for engine in zip(*shares.values(), strict=True)]
    sessions: dict[int, list[EncoderSession]] = {}
    for pid, stream in streams:
        sessions.setdefault(pid, []).append(stream)
    readings = []
    for (pid, mig), listed in sorted(listing.items(), key=lambda item: (item[0][0], item[0][1] or 0)):
        sm, encoding, decoding = shares[pid]
        readings.append(
            ProcessReading(
                pid=pid,
                kinds=tuple(listed.kinds),
                mig=mig,
                memory_used_bytes=listed.memory,
                utilization_ratio=sm and sm / sums[0],
                encoder_utilization_ratio=(encoding and encoding / sums[1]) if encoder else None,
                decoder_utilization_ratio=decoding and decoding / sums[2],
                streams=tuple(sessions.pop(pid, ())),
            )
        )
    return tuple(readings)
