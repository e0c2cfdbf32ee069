"""Read the cards through a child: a call can hang for ever, and only a new process loads a new driver."""

import asyncio
import time

import msgspec

from gputop.model.readings import GpuReading
from gputop.node.sources.nvml.worker import Worker
from gputop.util.errors import GputopError

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30.0
_EXIT_SECONDS = 2.0
# A card that was reset, or added, may show only to a process that starts NVML afresh.
_RENEW_SECONDS = 300.0
_GONE = "The driver no longer lists the card. Look for XID errors in the kernel log, and reboot the node."
_KEPT = ("uuid", "index", "minor", "model", "driver", "geforce", "has_encoder", "virtualization")


class NvmlSource:
    """There is one child at most: a new one starts only when the last has ended."""

    def __init__(self, deadline_seconds: float = 10.0) -> None:
        self._deadline_seconds = deadline_seconds
        self._worker: Worker | None = None
        self._turn = asyncio.Lock()
        self._seen: dict[str, GpuReading] = {}
        self._failure = ""
        self._pause_seconds = 0.0
        self._retry_at = 0.0

    async def read(self) -> tuple[GpuReading, ...]:
        """The cards in index order, the lost ones among them."""
        async with self._turn:
            if time.monotonic() < self._retry_at:
                raise GputopError(self._failure)
            try:
                cards = await self._ask()
            except GputopError as error:
                self._failure = str(error)
                self._pause_seconds = min(
                    self._pause_seconds * 2 or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS
                )
                self._retry_at = time.monotonic() + self._pause_seconds
                raise
            self._failure, self._pause_seconds = "", 0.0
            return cards

    async def aclose(self) -> None:
        """Release the driver. A later `read` takes it again."""
        self._pause_seconds = self._retry_at = 0.0
        if worker := self._worker:
            worker.stop(self._deadline_seconds)
            if not await worker.ended(_EXIT_SECONDS):
                worker.kill()
                await worker.ended(_EXIT_SECONDS)

    async def _ask(self) -> tuple[GpuReading, ...]:
        in_use = self._worker is not None and not self._worker.stopping
        worker = await self._live_worker()
        try:
            reply = await worker.ask(self._deadline_seconds)
        except TimeoutError:
            worker.stop(self._deadline_seconds)
            raise GputopError(self._hung) from None
        except asyncio.CancelledError:
            # Its answer would be taken for that of the next reading.
            worker.stop(self._deadline_seconds)
            raise
        if reply.failure:
            closed = worker.stopping
            worker.stop(self._deadline_seconds)
            if in_use and not closed:  # after an upgrade, a new child succeeds at once
                return await self._ask()
            raise GputopError("The driver was released during the reading." if closed else reply.failure)
        cards = self._with_lost(reply.cards)
        whole = cards and all(card.up for card in cards)
        if not whole and time.monotonic() - worker.started_at > _RENEW_SECONDS:
            worker.stop(self._deadline_seconds)
        return cards

    async def _live_worker(self) -> Worker:
        if self._worker and self._worker.stopping:
            if not await self._worker.ended(0 if self._failure == self._hung else self._deadline_seconds):
                raise GputopError(self._hung)
            self._worker = None
        self._worker = self._worker or Worker()
        return self._worker

    @property
    def _hung(self) -> str:
        return (
            f"The NVIDIA driver did not answer within {self._deadline_seconds:g} s. "
            "Look for XID errors in the kernel log; if it lasts, reboot the node."
        )

    def _with_lost(self, cards: tuple[GpuReading, ...]) -> tuple[GpuReading, ...]:
        """Give the lost cards the names under which they were last seen."""
        named = {card.uuid: card for card in cards if card.uuid}
        nameless = {card.index: card for card in cards if not card.uuid}
        # Indexes shift when a new driver leaves a card out. Its old index is then another card's.
        for uuid, last in sorted(self._seen.items(), key=lambda seen: seen[1].error == _GONE):
            if uuid not in named:
                lost = nameless.pop(last.index, None)
                named[uuid] = GpuReading(
                    up=False,
                    error=lost.error if lost else _GONE,
                    xids=lost.xids if lost else (),
                    **{name: getattr(last, name) for name in _KEPT},
                )
        self._seen = named
        never_seen = [
            msgspec.structs.replace(card, uuid=f"unknown-{card.index}") for card in nameless.values()
        ]
        return tuple(sorted([*named.values(), *never_seen], key=lambda card: card.index))
