"""Read one physical GPU."""

import time
from typing import Any

import pynvml

from gputop.model import hardware
from gputop.model.readings import GpuReading, Virtualization
from gputop.node.sources.nvml import processes
from gputop.node.sources.nvml.calls import GpuLostError, NvmlCalls, ratio
from gputop.node.sources.nvml.gpm import GpmActivity, GpmReader
from gputop.node.sources.nvml.mig import MigReader
from gputop.node.sources.nvml.protocol import SILENT
from gputop.node.sources.nvml.sensors import read_sensors
from gputop.node.sources.nvml.vgpu import read_vgpus
from gputop.node.sources.nvml.vram import MemoryInfo, read_memory
from gputop.node.sources.nvml.window import SampleWindow, mean_ratio, window
from gputop.util.text import printable

_REFUSED = (
    "NVML refused some metrics for lack of permission. Under MIG, run privileged "
    "with NVIDIA_MIG_MONITOR_DEVICES=all."
)
_NO_PROCESS_LIST = "The driver does not list this GPU's processes. Check whether nvidia-smi lists them here."
_VIRTUALIZATION: dict[int, Virtualization] = {
    0: "none",
    1: "passthrough",
    2: "vgpu_guest",
    3: "vgpu_host",
    4: "vgpu_host",
}
_CONSUMER_BRANDS = {
    pynvml.NVML_BRAND_GEFORCE,
    pynvml.NVML_BRAND_TITAN,
    pynvml.NVML_BRAND_GEFORCE_RTX,
    pynvml.NVML_BRAND_TITAN_RTX,
}


class GpuReader:
    """Reads one physical GPU, and keeps what is needed from one reading to the next."""

    def __init__(self, handle: Any, index: int, driver: str) -> None:
        self._calls = NvmlCalls(handle)
        uuid = self._calls.get("nvmlDeviceGetUUID")
        if not uuid:
            raise GpuLostError(SILENT)
        self._facts: dict[str, Any] = {"uuid": printable(uuid), "index": index, "driver": driver}
        self._identified = False
        self._gpm: GpmReader | None = None
        self._mig: MigReader | None = None
        self._read_at: float | None = None
        self._pids: set[int] = set()

    def read(self) -> GpuReading:
        """Take a reading. Raises `GpuLostError` if the GPU does not answer."""
        calls = self._calls
        calls.begin_reading()
        if not self._identified:
            self._identify()
        self._follow_mig_mode()
        memory = read_memory(calls)
        sensors = read_sensors(calls)
        if memory.failed and sensors["power_watts"] is None and sensors["temperature_celsius"] is None:
            raise GpuLostError(SILENT)
        span = self._next_window()
        fields = self._read_mig(self._mig, memory) if self._mig else self._read_without_mig(memory, span)
        return GpuReading(
            memory_total_bytes=memory.total,
            memory_reserved_bytes=memory.reserved,
            unified_memory=not (memory.total or memory.failed or memory.refused or self._mig),
            vgpus=read_vgpus(calls, span) if self._facts["virtualization"] == "vgpu_host" else (),
            **self._facts,
            **sensors,
            **fields,
        )

    def close(self) -> None:
        for part in (self._gpm, self._mig):
            if part:
                part.close()

    def _identify(self) -> None:
        """Read the facts that never change. This happens once, unless a call fails."""
        calls = self._calls
        model = printable(calls.get("nvmlDeviceGetName") or "")
        self._facts.update(
            minor=calls.get("nvmlDeviceGetMinorNumber"),
            model=model,
            geforce=calls.get("nvmlDeviceGetBrand") in _CONSUMER_BRANDS or hardware.is_geforce(model),
            has_encoder=hardware.has_encoder(model),
            virtualization=_VIRTUALIZATION.get(calls.get("nvmlDeviceGetVirtualizationMode")),
        )
        support = calls.get("nvmlGpmQueryDeviceSupport")
        if support and support.isSupportedDevice and not self._gpm:
            self._gpm = GpmReader(calls)
        self._identified = not calls.failures

    def _follow_mig_mode(self) -> None:
        modes = self._calls.get("nvmlDeviceGetMigMode")
        if modes is None:
            return
        enabled = modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE
        if enabled == bool(self._mig):
            return
        if self._mig:
            self._mig.close()
        self._mig = MigReader(self._calls, monitored=bool(self._gpm)) if enabled else None
        self._calls.forget()

    def _read_mig(self, mig: MigReader, memory: MemoryInfo) -> dict[str, Any]:
        layout = mig.read()
        used = memory.used
        parts = [instance.memory_used_bytes for instance in layout.instances]
        if used is None and parts and None not in parts:
            used = sum(filter(None, parts))
        # Without permission, a layout may look empty only because it is hidden.
        listing = None if memory.refused and not parts else layout.listing
        return {
            "mig_enabled": True,
            "instances": layout.instances,
            "memory_used_bytes": used,
            "error": _REFUSED if memory.refused or layout.refused else "",
            **_activity_fields(layout.activity),
            **self._read_processes(listing, None),
        }

    def _next_window(self) -> SampleWindow:
        now = time.monotonic()
        span = window(None if self._read_at is None else now - self._read_at, time.time())
        self._read_at = now
        return span

    def _read_without_mig(self, memory: MemoryInfo, span: SampleWindow) -> dict[str, Any]:
        calls = self._calls
        # Utilisation is read before the process lists, so that a process that starts in between is not
        # mistaken for a hidden one.
        use = processes.read_utilization(calls, span)
        listing: processes.Listing = {}
        listed = processes.list_processes(calls, memory.total, listing)
        engines = self._read_engines(span)
        return {
            "memory_used_bytes": memory.used,
            "sampled_seconds": None if use is None else span.seconds,
            "error": "" if listed else _NO_PROCESS_LIST,
            **engines,
            **_activity_fields(self._gpm.read() if self._gpm else GpmActivity()),
            **self._read_processes(listing if listed else None, use),
        }

    def _read_engines(self, span: SampleWindow) -> dict[str, Any]:
        calls = self._calls
        rates = calls.get("nvmlDeviceGetUtilizationRates")
        busy = mean_ratio(calls, pynvml.NVML_GPU_UTILIZATION_SAMPLES, span)
        # The history costs the driver 100 times as much as the latest value, which is enough to detect
        # an encoder.
        history = None if self._facts["has_encoder"] is False else pynvml.NVML_ENC_UTILIZATION_SAMPLES
        encoder = self._codec_utilization(history, "nvmlDeviceGetEncoderUtilization", span)
        if encoder:
            self._facts["has_encoder"] = True
        return {
            "utilization_ratio": ratio(rates.gpu) if busy is None and rates else busy,
            "memory_activity_ratio": ratio(rates.memory) if rates else None,
            "encoder_utilization_ratio": None if self._facts["has_encoder"] is False else encoder,
            "decoder_utilization_ratio": self._codec_utilization(
                pynvml.NVML_DEC_UTILIZATION_SAMPLES, "nvmlDeviceGetDecoderUtilization", span
            ),
        }

    def _codec_utilization(self, sample_type: int | None, latest: str, span: SampleWindow) -> float | None:
        """Encoder or decoder utilisation: the mean of its samples, or else what the call `latest` gives."""
        mean = None if sample_type is None else mean_ratio(self._calls, sample_type, span)
        if mean is not None:
            return mean
        answer = self._calls.get(latest)
        return ratio(answer[0]) if answer else None

    def _read_processes(
        self, listing: processes.Listing | None, use: dict[int, processes.Use] | None
    ) -> dict[str, Any]:
        """The reading's fields about processes and encoder sessions."""
        calls = self._calls
        encodings = processes.read_encoder_streams(calls)
        streams = [*(encodings or ()), *processes.read_capture_streams(calls)]
        if encodings:
            self._facts["has_encoder"] = True
        encoder = self._facts["has_encoder"] is not False
        fields: dict[str, Any] = {"streams_known": encodings is not None or not encoder}
        if encoder:
            counted = None if encodings is None else len(encodings)
            count, fps, latency = calls.get("nvmlDeviceGetEncoderStats") or (counted, None, None)
            fields["encoder_sessions"] = count
            if count and latency is not None:
                fields.update(encoder_fps=fps, encoder_latency_seconds=latency / 1e6)
        if listing is not None:
            fields["processes"] = processes.join(listing, use, streams, encoder=encoder)
            pids = {pid for pid, _ in listing}
            # A process that has just ended is still in the driver's history.
            fields["unlisted_pids"] = len(processes.active_pids(use, streams) - pids - self._pids)
            self._pids = pids
        return fields


def _activity_fields(activity: GpmActivity) -> dict[str, float | None]:
    return {
        "engine_activity_ratio": activity.engine,
        "sm_activity_ratio": activity.sm,
        "tensor_activity_ratio": activity.tensor,
        "dram_activity_ratio": activity.dram,
    }
