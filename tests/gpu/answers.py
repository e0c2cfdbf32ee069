"""What the driver answers to each call that gputop makes on a whole GPU, as plain values.

`python -m tests.gpu.answers` prints them for the first GPU, of a real or a simulated driver.
"""

import ctypes
import json
import time

import pynvml

_PLAIN = """
    Name Brand MinorNumber VirtualizationMode MigMode MaxMigDeviceCount PersistenceMode ComputeMode PowerUsage
    EnforcedPowerLimit TotalEnergyConsumption CurrentClocksEventReasons RemappedRows RetiredPagesPendingStatus
    UtilizationRates EncoderUtilization DecoderUtilization EncoderStats EncoderSessions FBCSessions MemoryInfo
    ComputeRunningProcesses_v2 GraphicsRunningProcesses_v2 MPSComputeRunningProcesses_v2 ActiveVgpus
    ComputeRunningProcesses_v3
""".split()  # noqa: SIM905
_WITH_ARGUMENTS = {
    "MemoryInfo v2": (pynvml.nvmlMemory_v2,),
    "TemperatureV": (pynvml.NVML_TEMPERATURE_GPU,),
    "ClockInfo": (pynvml.NVML_CLOCK_SM,),
    "TotalEccErrors corrected": (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_VOLATILE_ECC),
    "TotalEccErrors uncorrected": (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC),
    "FieldValues": ([pynvml.NVML_FI_DEV_MEMORY_TEMP],),
}
_SINCE = {
    "ProcessesUtilizationInfo": (),
    "ProcessUtilization": (),
    "Samples gpu": (pynvml.NVML_GPU_UTILIZATION_SAMPLES,),
    "Samples encoder": (pynvml.NVML_ENC_UTILIZATION_SAMPLES,),
    "Samples decoder": (pynvml.NVML_DEC_UTILIZATION_SAMPLES,),
}


def plain(value):
    if isinstance(value, ctypes.Union):
        return value.uiVal
    if isinstance(value, ctypes.Structure):
        return {name: plain(getattr(value, name)) for name, *_ in value._fields_}
    if isinstance(value, pynvml.nvmlFriendlyObject):
        return dict(vars(value))
    if isinstance(value, list | tuple | ctypes.Array):
        return [plain(item) for item in value]
    return value


def ask(handle, label, *arguments):
    """The answer, or `{"error": CODE}`."""
    try:
        return plain(getattr(pynvml, f"nvmlDeviceGet{label.split()[0]}")(handle, *arguments))
    except pynvml.NVMLError as error:
        return {"error": error.value}


def history(handle, since_us):
    return {label: ask(handle, label, *arguments, since_us) for label, arguments in _SINCE.items()}


def answers(handle, seconds=2.0):
    """The calls that take a cursor look back so many seconds."""
    now_us = int(time.time() * 1e6)
    since_us = now_us - int(seconds * 1e6)
    calls = dict.fromkeys(_PLAIN, ()) | _WITH_ARGUMENTS
    return {
        "now_us": now_us,
        "since_us": since_us,
        **history(handle, since_us),
        **{label: ask(handle, label, *arguments) for label, arguments in calls.items()},
    }


if __name__ == "__main__":
    pynvml.nvmlInit()
    print(json.dumps(answers(pynvml.nvmlDeviceGetHandleByIndex(0))))
