"""A node's driver and its cap on NVENC sessions: by the readings, else by the labels."""

from gputop.model.fleet import NodeView
from gputop.model.hardware import is_geforce, nvenc_session_cap
from gputop.model.settings import Thresholds


def driver_of(view: NodeView) -> str:
    labels = view.labels
    parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    labelled = labels.get("nvidia.com/cuda.driver-version.full") or ".".join(filter(None, parts))
    return next((gpu.driver for gpu in view.gpus if gpu.driver), labelled)


def nvenc_cap(view: NodeView, thresholds: Thresholds) -> int | None:
    if view.snapshot and (view.snapshot.encoder_session_limit or view.capabilities.knows_encoder_limit):
        return view.snapshot.encoder_session_limit
    if not is_geforce(next((gpu.model for gpu in view.gpus if gpu.model), view.inventory.model)):
        return None
    if thresholds.encoder_sessions is not None:
        return thresholds.encoder_sessions or None
    return nvenc_session_cap(driver_of(view))


def seen_without_encoding(view: NodeView) -> bool:
    """Whether the node has pods at work, and no encoder session."""
    return any(gpu.pods for gpu in view.gpus) and all(gpu.encoder_sessions == 0 for gpu in view.gpus)
