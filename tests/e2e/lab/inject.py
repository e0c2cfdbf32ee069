"""Adds the simulated driver to a container's OCI spec, just before `runc create`.

    inject.py HANDLER DRIVER_FOLDER NRI_SWITCH RUNC_ARGUMENT...

Under the handler `nvidia` it stands in for NVIDIA's container runtime, which goes by NVIDIA_VISIBLE_DEVICES.
Under the default handler it stands in for the GPU Operator's NRI plugin, which goes by a pod annotation.
"""

import json
import sys
from pathlib import Path

LIBRARY = "libnvidia-ml.so.1"
SCENARIO = "/run/simulated-nvml"


def asks_the_runtime(spec):
    env = dict(entry.split("=", 1) for entry in spec["process"].get("env", []))
    return env.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void")


def asks_the_nri_plugin(spec):
    annotations = spec.get("annotations", {})
    container = annotations.get("io.kubernetes.cri.container-name")
    return bool(container and annotations.get(f"nvidia.cdi.k8s.io/container.{container}"))


def add_driver(spec, driver_folder):
    # glibc's loader searches /usr/lib with no cache and no LD_LIBRARY_PATH.
    mounts = {f"/usr/lib/{LIBRARY}": (driver_folder / LIBRARY).resolve(), SCENARIO: driver_folder}
    spec["mounts"] += [
        {"type": "bind", "source": str(source), "destination": target, "options": ["bind", "ro"]}
        for target, source in mounts.items()
    ]
    spec["process"].setdefault("env", []).append(f"GPUTOPLAB_NVML={SCENARIO}")


def main(handler, driver_folder, nri_switch, *runc_arguments):
    config = Path(runc_arguments[runc_arguments.index("--bundle") + 1], "config.json")
    spec = json.loads(config.read_text())
    if handler == "nvidia":
        wanted = asks_the_runtime(spec)
    else:
        wanted = Path(nri_switch).exists() and asks_the_nri_plugin(spec)
    if wanted:
        add_driver(spec, Path(driver_folder))
        config.write_text(json.dumps(spec))


if __name__ == "__main__":
    main(*sys.argv[1:])
