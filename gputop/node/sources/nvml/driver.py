"""All the cards, for as long as one process holds the driver."""

import contextlib

import msgspec
import pynvml

from gputop.model.readings import GpuReading
from gputop.node.sources.nvml.calls import NO_ACCESS, DriverError, GpuLostError, NvmlCalls, start
from gputop.node.sources.nvml.gpu import SILENT, GpuReader
from gputop.node.sources.nvml.xids import XidWatch
from gputop.util.errors import GputopError
from gputop.util.text import printable

_FORBIDDEN = "This process may not open the card. Give its container NVIDIA_VISIBLE_DEVICES=all."


class DriverReader:
    def __init__(self) -> None:
        start()
        self._driver = printable(NvmlCalls().get("nvmlSystemGetDriverVersion") or "")
        self._xids = XidWatch()
        self._cards: dict[int, GpuReader] = {}

    def read(self) -> tuple[GpuReading, ...]:
        count = NvmlCalls().get("nvmlDeviceGetCount")
        if count is None:
            raise DriverError(NO_ACCESS)
        cards = [self._read_card(index) for index in range(count)]
        xids = self._xids.drain()
        # An XID shows that the cards are at fault, and not our access to them.
        if len(cards) > 1 and not xids and all(card.error == SILENT for card in cards):
            raise DriverError(NO_ACCESS)
        return tuple(
            msgspec.structs.replace(card, xids=xids[card.index]) if card.index in xids else card
            for card in cards
        )

    def close(self) -> None:
        with contextlib.suppress(GputopError):
            for card in self._cards.values():
                card.close()
            self._xids.close()
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()

    def _read_card(self, index: int) -> GpuReading:
        try:
            return (self._cards.get(index) or self._attach(index)).read()
        except GpuLostError as error:
            if card := self._cards.pop(index, None):
                with contextlib.suppress(GpuLostError):
                    card.close()
            return GpuReading(uuid="", index=index, driver=self._driver, up=False, error=str(error))

    def _attach(self, index: int) -> GpuReader:
        library = NvmlCalls()
        handle = library.get("nvmlDeviceGetHandleByIndex", index)
        if not handle:
            raise GpuLostError(_FORBIDDEN if library.refused("nvmlDeviceGetHandleByIndex") else SILENT)
        self._xids.watch(handle, index)
        card = self._cards[index] = GpuReader(handle, index, self._driver)
        return card
