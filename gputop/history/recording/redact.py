"""Removes from nodes, pods and errors what a recording must not hold, since it is made to be passed on.

gputop's own types have already dropped commands, arguments and most of the environment.
"""

import re
from typing import TypeVar

from msgspec.structs import replace

from gputop.model.k8s.crashes import ContainerExit
from gputop.model.k8s.objects import ContainerState, ContainerStatus, Node, Pod
from gputop.model.k8s.pod_spec import VISIBLE_DEVICES, Container, EnvVar
from gputop.render.notes import NO_DEVICES

_Object = TypeVar("_Object", Node, Pod)

_KEPT_ANNOTATIONS = re.compile(
    r"gputop\.io/.*|kubernetes\.io/config\.mirror|kubevirt\.io/domain"
    r"|gpu-fraction|gpu-fraction-num-devices|gpu-memory|run\.ai/reserve_for_gpu_index"
    r"|nvidia\.com/container\..*\.gpu-memory\.(request|limit)"
    r"|hami\.io/(node-nvidia-register|vgpu-devices-allocated)|volcano\.sh/(node-vgpu-register|vgpu-ids-new)"
    r"|ALIYUN_COM_GPU_MEM_(IDX|DEV)|scheduler\.framework\.gpushare\.allocation|.*/queue-name"
    r"|karpenter\.sh/do-not-disrupt|cluster-autoscaler\.kubernetes\.io/safe-to-evict(-local-volumes)?"
    r"|descheduler\.alpha\.kubernetes\.io/prefer-no-eviction|autoscaling\.cast\.ai/removal-disabled"
)
"""The annotations that tell how GPUs are shared, opt-outs, and gputop's own. Others may hold secrets."""
_PLUGIN_OUTPUT = re.compile(r"(failed with exit code -?\d+|did not finish in time): .*", re.DOTALL)


def redact_error(message: str) -> str:
    """Cut off what a kubeconfig's credential plugin printed, which may repeat its arguments."""
    return _PLUGIN_OUTPUT.sub(r"\1.", message)


def redact_node(node: Node) -> Node:
    return _with_plain_metadata(node)


def redact_pod(pod: Pod) -> Pod:
    spec, status = pod.spec, pod.status
    return replace(
        _with_plain_metadata(pod),
        spec=replace(
            spec,
            containers=tuple(map(_container, spec.containers)),
            init_containers=tuple(map(_container, spec.init_containers)),
        ),
        status=replace(
            status,
            container_statuses=tuple(map(_status, status.container_statuses)),
            init_container_statuses=tuple(map(_status, status.init_container_statuses)),
            ephemeral_container_statuses=tuple(map(_status, status.ephemeral_container_statuses)),
        ),
    )


def _with_plain_metadata(obj: _Object) -> _Object:
    """The resource version goes too, so that a node's heartbeat is no change."""
    kept = {key: text for key, text in obj.metadata.annotations.items() if _KEPT_ANNOTATIONS.fullmatch(key)}
    return replace(obj, metadata=replace(obj.metadata, annotations=kept, resource_version=""))


def _container(container: Container) -> Container:
    """Keep only whether the environment gives the container the GPUs."""
    devices = container.variable(VISIBLE_DEVICES)
    env = () if devices is None else (EnvVar(VISIBLE_DEVICES, "" if devices in NO_DEVICES else "(set)"),)
    return replace(container, env=env, nvenc="")


def _status(status: ContainerStatus) -> ContainerStatus:
    def plain(state: ContainerState) -> ContainerState:
        """Drop the messages, which quote logs and commands. The reason still tells of a CUDA error."""
        waiting, ended = state.waiting, state.terminated
        if ended:
            last = ContainerExit(status, ended)
            ended = replace(ended, message="", reason=last.reason if last.out_of_vram else ended.reason)
        return replace(state, waiting=waiting and replace(waiting, message=""), terminated=ended)

    return replace(status, state=plain(status.state), last_state=plain(status.last_state))
