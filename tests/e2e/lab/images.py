"""Builds images with buildah, with no daemon and no registry."""

import json
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from tests.e2e.lab.pip_config import pip_volumes
from tests.e2e.lab.rootfs import write_busybox_context, write_python_context
from tests.lab import netns
from tests.lab.processes import Process
from tests.lab.tools import tool

BUSYBOX = "localhost/lab/busybox:1"

# buildah runs itself again with an empty environment, so only the loader's cache can point it to the
# libraries that are unpacked beside it. It also keeps a cache of its own in /var/lib, whatever its flags say.
_WITH_OWN_MOUNTS = """
cache=$1 libraries=$2
shift 2
mount --no-mtab -t tmpfs lib /var/lib
mount --no-mtab -t tmpfs cache /var/cache
/sbin/ldconfig -X -C "$cache" "$libraries"/usr/lib/*-linux-gnu "$libraries"/lib/*-linux-gnu
mount --no-mtab --bind "$cache" /etc/ld.so.cache
"$@"
"""


@dataclass(frozen=True)
class Image:
    archive: Path
    """In the format of `docker save`."""
    name: str
    """What the archive calls it."""
    layers: dict[str, int]
    """The uncompressed bytes of each layer, by digest."""
    added_bytes: int
    """The uncompressed bytes of the layers that its base lacks."""


class Builder:
    """Its storage and its images last until it is left. Its logs stay in `folder`."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._data = self._folder / "data"

    def __enter__(self):
        self._data.mkdir(parents=True)
        policy = {"default": [{"type": "insecureAcceptAnything"}]}
        (self._data / "policy.json").write_text(json.dumps(policy))
        return self

    def __exit__(self, *_):
        shutil.rmtree(self._data)

    def build(self, context):
        """Build the Dockerfile in `context`, with the stand-in for python:slim as its `ARG BASE`."""
        volumes = (f"--volume={volume}" for volume in pip_volumes(self._data))
        flags = (f"--build-arg=BASE={self._python.name}", *volumes)
        return self._build(context, *flags, base_layers=self._python.layers)

    @cached_property
    def busybox(self):
        return self._build_own(write_busybox_context)

    @cached_property
    def _python(self):
        return self._build_own(write_python_context)

    def _build_own(self, write_context):
        with tempfile.TemporaryDirectory(dir=self._data) as context:
            write_context(Path(context))
            return self._build(context)

    def _build(self, context, *flags, base_layers=()):
        tag = uuid4().hex[:8]
        name, archive = f"localhost/lab/built:{tag}", self._data / f"{tag}.tar"
        log = self._folder / f"{tag}.log"
        usual = ("--isolation=chroot", "--pull-never", "--format=docker", f"--tag={name}")
        self._buildah(log, "build", *usual, *flags, Path(context).resolve())
        self._buildah(log, "push", name, f"docker-archive:{archive}:{name}")
        with tarfile.open(archive) as tar:
            (manifest,) = json.load(tar.extractfile("manifest.json"))
            layers = {Path(layer).stem: tar.getmember(layer).size for layer in manifest["Layers"]}
        added = sum(size for digest, size in layers.items() if digest not in base_layers)
        return Image(archive, name, layers, added)

    def _buildah(self, log, verb, *args):
        program, data = tool("buildah"), self._data
        command = [
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-ec", _WITH_OWN_MOUNTS, "sh", data / "ld.so.cache", program.parents[2]),
            *(program, f"--root={data}/storage", f"--runroot={data}/run", "--storage-driver=overlay"),
            *(verb, f"--signature-policy={data}/policy.json", *args),
        ]
        # A build needs the machine's network to reach the package index.
        with netns.outside(), Process(command, log, env={"TMPDIR": data}) as buildah:
            assert buildah.popen.wait() == 0, f"buildah {verb} failed:\n{buildah.output()[-3000:]}"
