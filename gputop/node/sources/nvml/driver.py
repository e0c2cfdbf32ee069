"""Read all the GPUs within one NVML session."""

import contextlib

import msgspec
import pynvml

from gputop.model.readings import GpuReading
from gputop.node.sources.nvml.calls import NO_ACCESS, DriverError, GpuLostError, NvmlCalls, start
from gputop.node.sources.nvml.gpu import GpuReader
from gputop.node.sources.nvml.gpu_threads import GpuThreads
from gputop.node.sources.nvml.protocol import DEADLINE_SECONDS, FORBIDDEN, SILENT
from gputop.node.sources.nvml.xids import XidWatch
from gputop.util.errors import GputopError
from gputop.util.text import printable


class DriverReader:
    """An NVML session, with a reader for each GPU. It lasts as long as the child process."""

    def __init__(self, deadline_seconds: float = DEADLINE_SECONDS) -> None:
        start()
        self._driver = printable(NvmlCalls().get("nvmlSystemGetDriverVersion") or "")
        self._xids = XidWatch()
        self._readers: dict[int, GpuReader] = {}
        self._threads = GpuThreads(self._read_gpu, deadline_seconds)

    def read(self) -> tuple[GpuReading, ...]:
        """Return a reading for each GPU, including the lost ones."""
        count = NvmlCalls().get("nvmlDeviceGetCount")
        if count is None:
            raise DriverError(NO_ACCESS)
        gpus = self._threads.read(count)
        xids = self._xids.drain()
        # An XID shows that the GPUs are at fault, and not our access to them.
        if len(gpus) > 1 and not xids and all(gpu.error == SILENT for gpu in gpus):
            raise DriverError(NO_ACCESS)
        return tuple(
            msgspec.structs.replace(gpu, xids=xids[gpu.index]) if gpu.index in xids else gpu for gpu in gpus
        )

    def close(self) -> None:
        self._threads.close()
        with contextlib.suppress(GputopError):
            for reader in self._readers.values():
                reader.close()
            self._xids.close()
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()

    def _read_gpu(self, index: int) -> GpuReading:
        try:
            return (self._readers.get(index) or self._attach(index)).read()
        except GpuLostError as error:
            if reader := self._readers.pop(index, None):
                with contextlib.suppress(GpuLostError):
                    reader.close()
            return GpuReading(uuid="", index=index, driver=self._driver, up=False, error=str(error))

    def _attach(self, index: int) -> GpuReader:
        library = NvmlCalls()
        handle = library.get("nvmlDeviceGetHandleByIndex", index)
        if not handle:
            raise GpuLostError(FORBIDDEN if library.refused("nvmlDeviceGetHandleByIndex") else SILENT)
        self._xids.watch(handle, index)
        reader = self._readers[index] = GpuReader(handle, index, self._driver)
        return reader
