"""All the cards, for as long as one process holds the driver."""

import contextlib

import msgspec
import pynvml

from gputop.model.errors import GputopError
from gputop.model.readings import CardReading
from gputop.model.text import clean
from gputop.node.nvml.calls import NO_ACCESS, Calls, CardLostError, DriverError, start
from gputop.node.nvml.card import SILENT, Card
from gputop.node.nvml.xids import XidWatch

_FORBIDDEN = "This process may not open the card. Give its container NVIDIA_VISIBLE_DEVICES=all."


class Session:
    def __init__(self) -> None:
        start()
        self._driver = clean(Calls().get("nvmlSystemGetDriverVersion") or "")
        self._xids = XidWatch()
        self._cards: dict[int, Card] = {}

    def read(self) -> tuple[CardReading, ...]:
        count = Calls().get("nvmlDeviceGetCount")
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

    def _read_card(self, index: int) -> CardReading:
        try:
            return (self._cards.get(index) or self._attach(index)).read()
        except CardLostError as error:
            if card := self._cards.pop(index, None):
                with contextlib.suppress(CardLostError):
                    card.close()
            return CardReading(uuid="", index=index, driver=self._driver, up=False, error=str(error))

    def _attach(self, index: int) -> Card:
        library = Calls()
        handle = library.get("nvmlDeviceGetHandleByIndex", index)
        if not handle:
            raise CardLostError(_FORBIDDEN if library.refused("nvmlDeviceGetHandleByIndex") else SILENT)
        self._xids.watch(handle, index)
        card = self._cards[index] = Card(handle, index, self._driver)
        return card
