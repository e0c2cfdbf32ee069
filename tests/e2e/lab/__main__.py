"""Runs the lab for use by hand. `up` stays until SIGTERM or Ctrl+C, and the other commands steer it."""

import argparse
import os
import shlex
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

import pytest

from tests.e2e.lab.images import Builder
from tests.e2e.lab.lab import Lab, require_suitable_machine


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.e2e.lab", description=__doc__)
    parser.add_argument("folder", type=_absolute, help="for the lab's files and logs; `up` creates it")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("up", help="start the lab")
    image = commands.add_parser("image", help="build an image and load it into the node")
    image.add_argument("context", type=_absolute)
    image.add_argument("reference")
    commands.add_parser("runtime-class", help="create the RuntimeClass `nvidia`")
    for name, what in (("nri", "the stand-in for the NRI plugin"), ("toolkit", "the toolkit-ready file")):
        commands.add_parser(name, help=f"switch {what}").add_argument("state", choices=("on", "off"))
    commands.add_parser("pod", help="run a pod with one slice").add_argument("pod", metavar="NAMESPACE/POD")
    vram = commands.add_parser("vram", help="replace the driver's processes")
    vram.add_argument("uses", nargs="*", metavar="NAMESPACE/POD=MIB")
    return parser.parse_args()


def _absolute(path):
    return Path(path).resolve()


def up(folder):
    require_suitable_machine()
    folder.mkdir(mode=0o700, parents=True)
    with (
        Builder(folder / "images") as builder,
        Lab(folder, builder) as lab,
        Listener(str(folder / "control.sock")) as listener,
    ):
        variables = (f"{name}={value}" for name, value in lab.variables().items())
        enter = shlex.join(["nsenter", f"--net=/proc/{lab.node.init_pid}/ns/net", "env", *variables])
        (folder / "run").write_text(f'#!/bin/sh\nexec {enter} "$@"\n')
        (folder / "run").chmod(0o700)
        print(f"The lab is up, as PID {os.getpid()}. Run commands in it like this:")
        print(f"  {folder}/run kubectl get nodes", flush=True)
        while True:
            with listener.accept() as connection, suppress(EOFError, BrokenPipeError):
                request = connection.recv()
                try:
                    reply = (steer(lab, builder, request), None)
                except Exception:
                    reply = (None, traceback.format_exc().strip())
                connection.send(reply)


def steer(lab, builder, request):
    """Returns a line to print, or None."""
    match request.command:
        case "image":
            image = builder.build(request.context)
            lab.node.load_image(image, request.reference)
            return f"{request.reference} adds {image.added_bytes:,} bytes to its base."
        case "runtime-class":
            lab.add_runtime_class()
        case "nri":
            lab.node.set_nri_plugin(request.state == "on")
        case "toolkit":
            lab.node.set_toolkit_ready(request.state == "on")
        case "pod":
            namespace, name = request.pod.split("/")
            lab.run_pod(name, namespace)
        case "vram":
            lab.use_vram({pod: int(mib) for pod, mib in (use.split("=") for use in request.uses)})
    return None


def main():
    """Returns an error message, or None."""
    request = parse_arguments()
    if request.command == "up":
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        try:
            up(request.folder)
        except KeyboardInterrupt:
            return None
        except (FileExistsError, pytest.skip.Exception) as error:
            return f"The lab cannot start: {error}"
    with Client(str(request.folder / "control.sock")) as connection:
        connection.send(request)
        output, error = connection.recv()
    if output:
        print(output)
    return error


if __name__ == "__main__":
    sys.exit(main())
