"""Lets pip in an image build use the package index that this machine's pip uses."""

import ast
import os
import subprocess
import sys
from pathlib import Path

_SECTIONS = ("global", "install", ":env:")
"""Later ones override earlier ones."""


def pip_volumes(folder):
    """The volumes for a build's RUN steps: a pip.conf written into `folder`, and the paths that it names."""
    settings = _settings()
    lines = (f"{name} = {' '.join(value.split())}\n" for name, value in settings.items())
    config = folder / "pip.conf"
    config.touch(0o600)
    config.write_text("[global]\n" + "".join(lines))
    paths = {_local_path(name, word) for name, value in settings.items() for word in value.split()}
    return [f"{config}:/etc/pip.conf:ro", *(f"{path}:{path}:ro" for path in sorted(paths - {None}))]


def _settings():
    # The tests replace XDG_CONFIG_HOME, which would hide the user's own pip.conf.
    env = {name: value for name, value in os.environ.items() if name != "XDG_CONFIG_HOME"}
    command = [sys.executable, "-m", "pip", "config", "list"]
    listed = subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout
    entries = [line.split("=", 1) for line in listed.splitlines()]
    settings = {"cert": env["REQUESTS_CA_BUNDLE"]} if "REQUESTS_CA_BUNDLE" in env else {}
    for section in _SECTIONS:
        for key, value in entries:
            if key.startswith(f"{section}."):
                settings[key.removeprefix(f"{section}.")] = ast.literal_eval(value)
    settings.pop("cache-dir", None)
    return settings


def _local_path(setting, word):
    path = Path(word.removeprefix("file://"))
    if not (path.is_absolute() and path.exists()):
        return None
    # The pages of an index on disk link to files beside it.
    return path.parent if setting.endswith("index-url") else path
