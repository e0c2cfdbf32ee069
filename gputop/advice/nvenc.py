"""A node's NVENC session cap, from its readings or else from its labels."""

from gputop.model.fleet import NodeView
from gputop.model.fleet import driver_of as driver_of
from gputop.model.hardware import is_geforce, nvenc_session_cap
from gputop.model.settings import Thresholds


def nvenc_cap(view: NodeView, thresholds: Thresholds) -> int | None:
    """Return how many NVENC sessions the driver allows on the node, or None if no cap is known."""
    if view.snapshot and (view.snapshot.encoder_session_limit or view.capabilities.knows_encoder_limit):
        return view.snapshot.encoder_session_limit
    if not is_geforce(next((gpu.model for gpu in view.gpus if gpu.model), view.inventory.model)):
        return None
    if thresholds.encoder_sessions is not None:
        return thresholds.encoder_sessions or None
    return nvenc_session_cap(driver_of(view))


def seen_without_encoding(view: NodeView) -> bool:
    """True if the node's GPUs have pods and are measured to have no NVENC session."""
    return any(gpu.pods for gpu in view.gpus) and all(gpu.encoder_sessions == 0 for gpu in view.gpus)
