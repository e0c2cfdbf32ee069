"""The simulated fleet: its machines and what runs on them. Every name and value is made up."""

from typing import NamedTuple

AGE_SECONDS = 3000
"""The age at the start of the pods whose trouble goes on."""
PAST_SECONDS = 26 * 3600
"""How far back the demo's past goes. The other pods have run for all of it."""
XID_AGE_SECONDS = 200
OOM_KILL_AGE_SECONDS = 1260


class GpuModel(NamedTuple):
    """The specifications of one GPU model."""

    name: str
    memory_mib: int
    reserved_mib: int
    watts: int
    encoder: bool = True


A10 = GpuModel("NVIDIA A10", 23028, 512, 150)
L4 = GpuModel("NVIDIA L4", 23034, 470, 72)
L40S = GpuModel("NVIDIA L40S", 46068, 609, 350)
T4 = GpuModel("Tesla T4", 15360, 447, 70)
RTX_4090 = GpuModel("NVIDIA GeForce RTX 4090", 24564, 480, 450)
H100 = GpuModel("NVIDIA H100 80GB HBM3", 81559, 479, 700, encoder=False)
A100 = GpuModel("NVIDIA A100-SXM4-40GB", 40960, 520, 400, encoder=False)
A10_GUEST = GpuModel("NVIDIA A10-12Q", 12288, 900, 0)
GB10 = GpuModel("NVIDIA GB10", 0, 0, 120)


class Machine(NamedTuple):
    """One simulated GPU node."""

    name: str
    pool: str
    model: GpuModel
    cards: int
    replicas: int = 1
    mode: str = ""
    """`mig`, `mps`, `gke`, `dra`, `vgpu_guest`, `vgpu_host`, `passthrough` or a third-party scheme."""
    resource: str = "nvidia.com/gpu"
    """With `{}` for the profile under MIG's `mixed` strategy."""
    layout: tuple[tuple[str, int], ...] = ()
    """The profile and MiB of each MIG instance of a GPU."""
    desktop: bool = False
    """Whether the host's display server shares the first GPU."""
    cordoned: bool = False
    xid: int = 0
    """An XID that its last GPU reports a few minutes before the start. After XID 79, that GPU is lost."""

    def has_lost(self, index: int) -> bool:
        """Whether the GPU with this index has fallen off the bus."""
        return self.xid == 79 and index == self.cards - 1


class DemoWorkload(NamedTuple):
    """One simulated workload, and how each of its pods uses the GPU."""

    namespace: str
    name: str
    kind: str
    """`Deployment`, `StatefulSet`, `Job` or `Pod`."""
    placed: tuple[tuple[str, int], ...]
    """Where its pods are at the start: node and count. With no node, they are Pending."""
    memory_mib: int
    busy: float
    slices: int = 1
    encoder: float = 0
    leak_mib_per_second: float = 0
    budget: str = ""
    """The value of its pods' VRAM budget annotation."""
    resource: str = ""
    oom_killed: bool = False
    min_available: int = 0
    """If above 0, the workload has a PodDisruptionBudget with this `minAvailable`."""
    pool: str = ""
    """Where it may run; by default, the pool that it starts in."""
    fraction: str = ""
    """The value of its pods' `gpu-fraction` annotation."""
    needs_all_its_vram: bool = False
    """Its pods crash with a CUDA error, again and again, while their GPU has no room for them."""
    pending_seconds: int = 95
    """How long its Pending pods have waited at the start."""
    cpu_bound_pod: int | None = None
    """The number of a pod that is at its CPU limit, and so streams at a quarter of the others' frame rate."""

    @property
    def age_seconds(self) -> int:
        """How long its running pods have run at the start."""
        return AGE_SECONDS if self.budget or self.needs_all_its_vram else PAST_SECONDS


_HALVES = (("3g.40gb", 40192),) * 2
_SEVENTHS = (("1g.5gb", 4864),) * 7
_UNEQUAL = (("4g.40gb", 40192), ("2g.20gb", 20096), ("1g.10gb", 9984))

MACHINES = (
    Machine("desk-01", "vdi", A10, 2, 8),
    Machine("desk-02", "vdi", A10, 2, 8, cordoned=True),
    Machine("desk-03", "vdi", A10, 2, 8),
    Machine("desk-04", "studio", RTX_4090, 2, 6, desktop=True),
    Machine("infer-01", "infer", L4, 1, 8),
    Machine("infer-02", "infer", L4, 1, 8),
    Machine("infer-03", "ocr", T4, 1, 4),
    Machine("infer-mig", "mixed", H100, 1, 1, "mig", "nvidia.com/mig-{}", _UNEQUAL),
    Machine("infer-mps", "mps", L40S, 1, 6, "mps", "nvidia.com/gpu.shared"),
    Machine("job-01", "batch", L4, 2, 4, xid=79),
    Machine("job-02", "batch", L4, 2, 4),
    Machine("lab-01", "lab", T4, 1, 6),
    Machine("lab-02", "class", T4, 1, 2),
    Machine("lab-dra", "dra", L4, 1, 1, "dra"),
    Machine("lab-gke", "gke", T4, 1, 4, "gke"),
    Machine("lab-hami", "hami", T4, 2, 10, "hami"),
    Machine("lab-kai", "kai", L4, 1, 1, "kai"),
    Machine("lab-mig", "single", A100, 1, 1, "mig", layout=_SEVENTHS),
    Machine("lab-share", "gpushare", T4, 1, 2, "gpushare", "aliyun.com/gpu-mem"),
    Machine("lab-spark", "spark", GB10, 1, 4, resource="nvidia.com/gpu.shared"),
    Machine("lab-volcano", "volcano", T4, 1, 10, "volcano", "volcano.sh/vgpu-number"),
    Machine("stream-01", "stream", L4, 1, 8),
    Machine("stream-02", "stream", L4, 1, 8),
    Machine("train-01", "train", H100, 8),
    Machine("train-02", "train", A100, 4, xid=31),
    Machine("train-mig", "mig", H100, 1, 2, "mig", "nvidia.com/mig-{}.shared", _HALVES),
    Machine("vm-guest", "guest", A10_GUEST, 1, 4, "vgpu_guest"),
    Machine("vm-host", "vm", A10, 1, 2, "vgpu_host", "nvidia.com/NVIDIA_A10-12Q"),
    Machine("vm-pass", "vm", A10, 2, 1, "passthrough", "nvidia.com/GA102GL_A10"),
)

RESERVATION = DemoWorkload("kai-resource-reservation", "gpu-reservation", "Pod", (("lab-kai", 1),), 0, 0)
"""KAI creates this pod with the first fraction on the GPU, and deletes it with the last."""

WORKLOADS = (
    DemoWorkload(
        "ml", "embed", "Deployment", (("desk-01", 1),), 1500, 0.2, leak_mib_per_second=11, budget="4Gi"
    ),
    DemoWorkload(
        "vdi",
        "desk",
        "StatefulSet",
        (("desk-01", 10), ("desk-02", 2), ("desk-03", 12)),
        2200,
        0.15,
        encoder=0.08,
        cpu_bound_pod=17,
    ),
    DemoWorkload("studio", "render", "StatefulSet", (("desk-04", 7),), 3600, 0.24, encoder=0.12),
    DemoWorkload(
        "serving", "chat", "Deployment", (("infer-01", 4), ("infer-02", 1)), 3900, 0.19, min_available=3
    ),
    DemoWorkload("serving", "speech", "Deployment", (("infer-01", 3), ("infer-02", 1)), 1700, 0.08),
    DemoWorkload("serving", "rank", "Deployment", (("infer-mps", 5),), 6200, 0.18),
    DemoWorkload("lab", "notebook-busy", "Pod", (("lab-01", 1),), 5200, 0.55, slices=2, oom_killed=True),
    DemoWorkload("lab", "notebook-idle", "Pod", (("lab-01", 1),), 2900, 0),
    DemoWorkload(
        "lab", "notebook-new", "Pod", (("", 1),), 2000, 0.3, resource="nvidia.com/gpu.shared", pool="lab"
    ),
    DemoWorkload("lab", "camera", "Deployment", (("lab-01", 1),), 1200, 0.06, slices=0),
    DemoWorkload("lab", "claimant", "StatefulSet", (("lab-dra", 2),), 6000, 0.42),
    DemoWorkload("media", "worker", "Deployment", (("lab-gke", 4),), 2300, 0.21),
    DemoWorkload("lab", "tuner", "Deployment", (("lab-hami", 4),), 4800, 0.43),
    DemoWorkload("lab", "coder", "Deployment", (("lab-kai", 2),), 8000, 0.42, fraction="0.5"),
    DemoWorkload("lab", "labeller", "Deployment", (("lab-share", 2),), 4800, 0.43),
    DemoWorkload("lab", "scorer", "Deployment", (("lab-volcano", 2),), 4800, 0.43),
    DemoWorkload("lab", "agent", "Deployment", (("lab-spark", 1),), 21000, 0.85),
    DemoWorkload("ml", "pretrain", "Job", (("train-01", 2),), 66000, 1.05, slices=4),
    DemoWorkload("ml", "finetune", "Job", (("train-02", 4),), 29000, 0.98),
    DemoWorkload(
        "ml", "eval", "Deployment", (("train-mig", 3),), 12000, 0.4, resource="nvidia.com/mig-3g.40gb.shared"
    ),
    DemoWorkload(
        "serving", "large", "Deployment", (("infer-mig", 1),), 31000, 0.95, resource="nvidia.com/mig-4g.40gb"
    ),
    DemoWorkload(
        "serving", "small", "Deployment", (("infer-mig", 1),), 14000, 0.9, resource="nvidia.com/mig-2g.20gb"
    ),
    DemoWorkload("lab", "student", "StatefulSet", (("lab-mig", 6),), 3400, 0.95),
    DemoWorkload("cad", "seat", "StatefulSet", (("vm-guest", 4),), 2000, 0.17, encoder=0.07),
    DemoWorkload(
        "play", "game", "StatefulSet", (("stream-01", 4), ("stream-02", 1)), 2600, 0.16, encoder=0.15
    ),
    DemoWorkload("media", "transcode", "Deployment", (("stream-01", 1),), 900, 0.05, encoder=0.5),
    DemoWorkload("ml", "score", "Deployment", (("job-01", 4), ("job-02", 2)), 4200, 0.4),
    DemoWorkload("ml", "sweep", "Job", (("infer-03", 1),), 13850, 0.6, budget="4Gi"),
    DemoWorkload("serving", "ocr", "Deployment", (("infer-03", 1),), 3500, 0.3, needs_all_its_vram=True),
    DemoWorkload("lab", "course", "StatefulSet", (("lab-02", 1),), 4000, 0.8),
    DemoWorkload("lab", "scratch", "StatefulSet", (("lab-02", 1),), 3000, 0),
    DemoWorkload(
        "lab",
        "lesson",
        "Deployment",
        (("", 1),),
        3000,
        0.3,
        resource="nvidia.com/gpu",
        pool="class",
        pending_seconds=1000,
    ),
    DemoWorkload("vms", "cad", "VirtualMachineInstance", (("vm-host", 1),), 7000, 0.7),
    DemoWorkload("vms", "render", "VirtualMachineInstance", (("vm-pass", 1),), 7000, 0.7),
)
