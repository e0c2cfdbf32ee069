"""DCGM's field names, in the 1.x, the 2.0 to 4.8 and the 4.9 spelling, and what counts as a reading."""

from typing import NamedTuple

from gputop.util.units import MIB

# "No value" codes. The int32 one is about 2 GiB, so they must match exactly, not as a range.
BLANKS = frozenset(float(base + offset) for base in (0x7FFFFFF0, 2**47, 2**63 - 16) for offset in range(4))


class DcgmField(NamedTuple):
    figure: str
    scale: float
    lowest: float
    highest: float

    def reading(self, value: float) -> float | None:
        """The value in base units; None if no card could report it."""
        scaled = value * self.scale if self.scale >= 1 else value / round(1 / self.scale)
        return scaled if self.lowest <= scaled <= self.highest else None


def _names(figure: str, lowest: float, highest: float, scales: dict[str, float]) -> dict[str, DcgmField]:
    return {
        name if name.startswith("dcgm_") else "DCGM_FI_" + name: DcgmField(figure, scale, lowest, highest)
        for name, scale in scales.items()
    }


def _ratio(figure: str, percent: str, ratio: str, legacy: str) -> dict[str, DcgmField]:
    return _names(figure, 0, 1, {percent: 0.01, ratio: 1, legacy: 0.01})


def _bytes(figure: str, mib: str, whole: str) -> dict[str, DcgmField]:
    return _names(figure, 0, 2**42, {f"DEV_{mib}": MIB, f"DEV_{whole}": 1, f"dcgm_{mib.lower()}": MIB})


def _plain(figure: str, lowest: float, highest: float, *names: str) -> dict[str, DcgmField]:
    return _names(figure, lowest, highest, dict.fromkeys(names, 1))


FIELDS: dict[str, DcgmField] = {
    **_ratio("utilization_ratio", "DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO", "dcgm_gpu_utilization"),
    **_ratio(
        "memory_activity_ratio", "DEV_MEM_COPY_UTIL", "DEV_MEMORY_UTIL_RATIO", "dcgm_mem_copy_utilization"
    ),
    **_ratio("encoder_utilization_ratio", "DEV_ENC_UTIL", "DEV_ENC_UTIL_RATIO", "dcgm_enc_utilization"),
    **_ratio("decoder_utilization_ratio", "DEV_DEC_UTIL", "DEV_DEC_UTIL_RATIO", "dcgm_dec_utilization"),
    **_bytes("used", "FB_USED", "FB_USED_BYTES"),
    **_bytes("free", "FB_FREE", "FB_FREE_BYTES"),
    **_bytes("reserved", "FB_RESERVED", "FB_RESERVED_BYTES"),
    **_bytes("total", "FB_TOTAL", "FB_CAPACITY_BYTES"),
    # A card with no such sensor reports 0 °C.
    **_plain("temperature_celsius", 1, 150, "DEV_GPU_TEMP", "DEV_GPU_TEMP_CELSIUS", "dcgm_gpu_temp"),
    **_plain(
        "memory_temperature_celsius", 1, 150, "DEV_MEMORY_TEMP", "DEV_MEMORY_TEMP_CELSIUS", "dcgm_memory_temp"
    ),
    **_plain("power_watts", 0, 5000, "DEV_POWER_USAGE", "DEV_BOARD_POWER_WATTS", "dcgm_power_usage"),
    **_plain("power_limit_watts", 1, 5000, "DEV_ENFORCED_POWER_LIMIT", "DEV_POWER_MGMT_LIMIT"),
    **_names(
        "energy_joules",
        0,
        1e14,
        {
            "DEV_TOTAL_ENERGY_CONSUMPTION": 0.001,
            "DEV_GPU_ENERGY_JOULES_TOTAL": 1,
            "dcgm_total_energy_consumption": 0.001,
        },
    ),
    **_names("sm_clock_hertz", 0, 1e10, {"DEV_SM_CLOCK": 1e6, "DEV_SM_CLOCK_HERTZ": 1, "dcgm_sm_clock": 1e6}),
    **_plain("engine_activity_ratio", 0, 1, "PROF_GR_ENGINE_ACTIVE", "PROF_GR_ENGINE_UTIL_RATIO"),
    **_plain("sm_activity_ratio", 0, 1, "PROF_SM_ACTIVE", "PROF_SM_UTIL_RATIO"),
    **_plain("tensor_activity_ratio", 0, 1, "PROF_PIPE_TENSOR_ACTIVE", "PROF_TENSOR_UTIL_RATIO"),
    **_plain("dram_activity_ratio", 0, 1, "PROF_DRAM_ACTIVE", "PROF_DRAM_UTIL_RATIO"),
    **_plain("ecc_corrected", 0, 1e12, "DEV_ECC_SBE_VOL_TOTAL", "dcgm_ecc_sbe_volatile_total"),
    **_plain("ecc_uncorrected", 0, 1e12, "DEV_ECC_DBE_VOL_TOTAL", "dcgm_ecc_dbe_volatile_total"),
    **_plain("remap_failed", 0, 1, "DEV_ROW_REMAP_FAILURE", "DEV_ROW_REMAP_FAILED"),
    **_plain("remap_pending", 0, 1, "DEV_ROW_REMAP_PENDING"),
    **_plain("throttles", 0, 2**20, "DEV_CLOCK_THROTTLE_REASONS", "DEV_CLOCKS_EVENT_REASONS"),
    **_plain("xid", 1, 999, "DEV_XID_ERRORS", "DEV_XID_ERROR", "dcgm_xid_errors"),
}
