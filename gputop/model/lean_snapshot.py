"""Shrink a node's snapshot to what plans and the guard's policies read."""

from sys import intern

from msgspec.structs import replace

from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse


def for_decisions(snapshot: NodeSnapshot) -> NodeSnapshot:
    """Return the snapshot without what is only ever shown, such as most processes. That halves its size."""
    thresholds = {intern(name): value for name, value in snapshot.thresholds.items()}
    return replace(snapshot, gpus=tuple(map(_lean_gpu, snapshot.gpus)), thresholds=thresholds)


def _lean_gpu(gpu: Gpu) -> Gpu:
    return replace(
        gpu,
        model=intern(gpu.model),
        driver=intern(gpu.driver),
        pods=tuple(_lean_use(use, gpu) for use in gpu.pods),
        host_processes=(),
        unattributed_processes=(),
    )


def _lean_use(use: PodUse, gpu: Gpu) -> PodUse:
    return replace(
        use,
        namespace=intern(use.namespace),
        workload_kind=intern(use.workload_kind),
        workload=intern(use.workload),
        slice_use=(),
        # A plan asks only whether a pod holds the whole GPU, and for the VRAM of its largest process.
        device_ids=use.device_ids if gpu.uuid in use.device_ids else (),
        processes=() if use.largest_process_bytes == use.memory_used_bytes else use.processes,
    )
