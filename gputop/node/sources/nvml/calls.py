"""Make NVML calls. Any call may be missing, unsupported or refused, and each error has its own meaning."""

import time
from typing import Any

import pynvml

from gputop.node.sources.nvml.protocol import NO_LIBRARY, WRONG_LIBRARY
from gputop.util.errors import GputopError

_RETRY_UNSUPPORTED_SECONDS = 300
_UNSUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_NO_PERMISSION,
    26,  # NVML_ERROR_DEPRECATED, which older bindings do not name
}
# The binding raises "Success" when a call that sizes a list finds nothing to list.
_EMPTY_RESULT = {pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_FOUND}
_LOST = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "The GPU has fallen off the bus. Reset it or reboot the node.",
    pynvml.NVML_ERROR_RESET_REQUIRED: "The GPU needs a reset. Drain the node, then reset it or reboot.",
    pynvml.NVML_ERROR_INSUFFICIENT_POWER: "The GPU has insufficient power. Check its power cables.",
    pynvml.NVML_ERROR_IRQ_ISSUE: "The kernel found a fault in the GPU's interrupts. Check the kernel log.",
}
_NOT_LOADED = "The NVIDIA driver is not loaded. Install it, or wait for the driver's pod to start."
_DRIVER_FAULTS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: NO_LIBRARY,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: _NOT_LOADED,
    pynvml.NVML_ERROR_UNINITIALIZED: _NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: WRONG_LIBRARY,
}
NO_ACCESS = (
    "NVML fails with 'Unknown Error' on every GPU, as when a container has lost access to its devices. "
    "Recreate this container; CDI injection prevents it."
)


class DriverError(GputopError):
    """This process can no longer use the driver. A new process may be able to."""


class GpuLostError(GputopError):
    """One GPU is lost."""


def start() -> None:
    """Initialise NVML, or raise `DriverError`."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        fallback = f"NVML cannot start: {error}. Check that nvidia-smi works in the same place."
        raise DriverError(_DRIVER_FAULTS.get(error.value, fallback)) from None


class NvmlCalls:
    """Makes NVML calls on one GPU or MIG instance, or on the library itself.

    Unsupported calls are remembered, and not made again for a while.
    """

    def __init__(self, *subject: Any) -> None:
        self.subject = subject
        """The arguments that come first in each call: a handle, or nothing."""
        self.failures = 0
        """How many calls failed for a reason other than being unsupported."""
        self._unsupported: dict[tuple[str, int | None], int] = {}
        self._forget_at = 0.0

    def begin_reading(self) -> None:
        """Reset `failures`, and forget the unsupported calls if it is time to try them again."""
        self.failures = 0
        if time.monotonic() >= self._forget_at:
            self.forget()

    def forget(self) -> None:
        """Forget which calls are unsupported, so that they are tried again."""
        self._unsupported.clear()
        self._forget_at = time.monotonic() + _RETRY_UNSUPPORTED_SECONDS

    def get(
        self, names: str | tuple[str, ...], *arguments: Any, since_us: int | None = None, nothing: Any = None
    ) -> Any:
        """Call an NVML function and return its result, or None if it is unsupported or fails.

        Returns `nothing` if the driver found nothing to report. If `names` gives several versions of a call,
        the first that answers is used.
        """
        # An integer first argument selects a sensor or a version, which may be unsupported on its own.
        selector = arguments[0] if arguments and type(arguments[0]) is int else None
        if since_us is not None:
            arguments = (*arguments, since_us)
        failed = False
        versions = (names,) if isinstance(names, str) else names
        for name in versions:
            key = (name, selector)
            if key in self._unsupported:
                continue
            code, answer = self._call(name, arguments)
            if code is None:
                return answer
            if code in _EMPTY_RESULT:
                return nothing
            if code in _LOST:
                raise GpuLostError(_LOST[code])
            if code in _DRIVER_FAULTS:
                raise DriverError(_DRIVER_FAULTS[code])
            if code in _UNSUPPORTED:
                self._unsupported[key] = code
            else:
                failed = True
        self.failures += failed
        return None

    def refused(self, *names: str) -> bool:
        """Whether one of these calls lacked permission."""
        return any(
            code == pynvml.NVML_ERROR_NO_PERMISSION and name in names
            for (name, _), code in self._unsupported.items()
        )

    def _call(self, name: str, arguments: tuple[Any, ...], tries: int = 3) -> tuple[int | None, Any]:
        function = getattr(pynvml, name, None)
        if function is None:  # an older binding
            return pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, None
        try:
            return None, function(*self.subject + arguments)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
                return error.value, None
        except (UnicodeDecodeError, IndexError):  # a garbled name, or a count beyond the buffer
            return pynvml.NVML_ERROR_UNKNOWN, None
        # A list can grow between the call that sizes it and the call that fills it.
        return self._call(name, arguments, tries - 1) if tries > 1 else (pynvml.NVML_ERROR_UNKNOWN, None)


def ratio(percent: float | None) -> float | None:
    """Convert a percentage to a ratio; None if it is unknown or out of range."""
    return percent / 100 if percent is not None and 0 <= percent <= 100 else None
