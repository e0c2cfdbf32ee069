"""Read the output of `kubectl get ... -o json` or `-o yaml`, which `--objects` uses instead of a cluster."""

import io
import json
import os
import re
import sys
import uuid
from collections.abc import Iterator
from typing import Any

import msgspec

from gputop.kube import objects_packing
from gputop.kube.objects_json import json_documents
from gputop.kube.objects_packing import EXPORT_HINT, Packed, Packer, normalise, too_large, too_many
from gputop.kube.objects_packing import MAX_DEPTH as MAX_DEPTH
from gputop.model.k8s.objects import KubeObject, Node, Pod
from gputop.model.k8s.resources import Quantities
from gputop.util.errors import InputError
from gputop.util.files import decode_text, read_bytes
from gputop.util.text import excerpt, printable
from gputop.util.units import parse_quantity

Json = dict[str, Any]

MAX_FILE_BYTES = 256 << 20
MAX_YAML_CHARS = 32 << 20
"""YAML takes far more time and memory to read than JSON."""

_KIND = re.compile(r"[A-Z][A-Za-z0-9]*")
_API_VERSION = re.compile(r"([a-z0-9.-]+/)?[a-z][a-z0-9]*")
_JSON_START = re.compile(r'\s*(\[|\{\s*("|\}|$))')
_TABLE = re.compile(r"^(NAMESPACE +)?NAME +[A-Z]", re.MULTILINE)
_METRICS = re.compile(r'^(# (HELP|TYPE) \w|\w+\{\w+=")', re.MULTILINE)
_NO_BREAK_SPACE = re.compile(r'^ *(- )?("?(apiVersion|kind|items|metadata)"?:)\xa0', re.MULTILINE)
_DESCRIBE_OUTPUT = re.compile(r"\s*Name:  +\S")
_KUBECTL_ERROR = re.compile(
    r"\s*(error: |Error from server|No resources found|The connection to|Unable to conn)"
)
_NAMESPACED_KINDS = {
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "Job",
    "ResourceQuota",
    "Event",
    "Workload",
    "VirtualMachine",
    "VirtualMachineInstance",
}
"""Kinds that are matched with pods, and so must get the same default namespace."""
_START_CHARS = 2000

_Identity = tuple[str, str, str | None, str]
"""An object's group, kind, namespace and name."""


def read_objects(path: str | os.PathLike[str]) -> list[Json]:
    """Return each object once, with a kind, an apiVersion and a uid. The path `-` is standard input."""
    return list(iter_objects(path))


def iter_objects(path: str | os.PathLike[str]) -> Iterator[Json]:
    """Like `read_objects`, but only one object at a time is in memory as a dict."""
    what = "Standard input" if path == "-" else printable(os.fspath(path))
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError(f"Nothing is piped to standard input. {EXPORT_HINT}")
    documents = _documents(read_bytes(path, what, MAX_FILE_BYTES, if_too_large="Export fewer objects."), what)
    if not documents:
        raise InputError(f"{what} is empty. {EXPORT_HINT}")
    objects: dict[_Identity, bytes] = {}
    for number, document in enumerate(documents, 1):
        place = f"{what}, document {number}" if len(documents) > 1 else what
        for obj, encoded in _unpack(normalise(document, place), place, {}):
            objects[_identity(obj)] = encoded
            if len(objects) > objects_packing.MAX_OBJECTS:
                raise too_many(what)
    # Copied or redacted objects can share a UID, and would be mistaken for each other.
    seen = set()
    for identity in list(objects):
        obj = msgspec.json.decode(objects.pop(identity))
        meta = obj["metadata"]
        if not meta.get("uid") or (identity[1], meta["uid"]) in seen:
            meta["uid"] = str(uuid.uuid5(uuid.NAMESPACE_URL, repr(identity)))
        seen.add((identity[1], meta["uid"]))
        yield obj


def _identity(obj: Json) -> _Identity:
    meta = obj["metadata"]
    return obj["apiVersion"].rpartition("/")[0], obj["kind"], meta.get("namespace"), meta["name"]


def _documents(data: bytes, what: str) -> list[object]:
    """Parse the file's documents. Their text is decoded piece by piece, since all of it can take 1 GiB."""
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data))
    try:
        start = text.read(MAX_YAML_CHARS + 1)
        _refuse_other_output(start[:_START_CHARS], what)
        if not _JSON_START.match(start):
            return _yaml_documents(start, what)
        del start
        text.seek(0)
        return list(json_documents(text, Packer(what)))
    except UnicodeDecodeError:
        decode_text(data, what)  # This says where.
        raise


def _refuse_other_output(start: str, what: str) -> None:
    """Raise a specific error if the text starts like a common mistake, such as a kubectl table."""
    if _TABLE.search(start):
        raise InputError(f"{what} is a table from kubectl, which lacks the details. {EXPORT_HINT}")
    if start.lstrip().startswith("```"):
        raise InputError(f"{what} starts with a Markdown fence. Remove the lines of backticks.")
    if start.lstrip().startswith(("//", "/*")):
        raise InputError(f"{what} starts with a comment, which JSON does not allow. Remove it.")
    if found := _NO_BREAK_SPACE.search(start):
        line = start.count("\n", 0, found.start()) + 1
        raise InputError(
            f"{what}, line {line}, has a no-break space (U+00A0). Replace each with a plain one."
        )
    if _DESCRIBE_OUTPUT.match(start):
        raise InputError(f"{what} is the output of kubectl describe. {EXPORT_HINT}")
    if _METRICS.search(start):
        raise InputError(f"{what} is /metrics output. Pass it with --dcgm; --objects takes kubectl's JSON.")
    if _KUBECTL_ERROR.match(start):
        raise InputError(f"{what} holds a message from kubectl: {excerpt(start.strip())}. {EXPORT_HINT}")


def _yaml_documents(text: str, what: str) -> list[object]:
    from gputop.kube.objects_yaml import yaml_documents

    if len(text) > MAX_YAML_CHARS:
        raise InputError(f"{what} is YAML of more than {MAX_YAML_CHARS >> 20} MiB. {EXPORT_HINT}")
    return list(yaml_documents(text, Packer(what)))


def _unpack(value: object, place: str, implied: Json) -> Iterator[tuple[Json, bytes]]:
    """Yield the validated objects in a value, each with its JSON, flattening lists.

    `implied` is the kind and apiVersion that a typed list, such as a PodList, omits from its items.
    """
    if isinstance(value, Packed):
        value = value.take()
    if isinstance(value, dict) and "items" in value and str(value.get("kind", "List")).endswith("List"):
        if isinstance(meta := value.get("metadata"), dict) and meta.get("continue"):
            raise InputError(f"{place} is only the first page of a list. {EXPORT_HINT}")
        kind = value.get("kind", "").removesuffix("List")
        implied = {"kind": kind, "apiVersion": value.get("apiVersion", "v1")} if kind else {}
        value = value["items"] or []
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _unpack(item, f"{place}, item {number}", implied)
    elif isinstance(value, dict):
        obj = {"apiVersion": "v1"} | implied | _with_items_unpacked(value, place)
        yield obj, _validate(obj, place)
    else:
        raise InputError(f"{place} is not a Kubernetes object in JSON or YAML. {EXPORT_HINT}")


def _with_items_unpacked(obj: Json, place: str) -> Json:
    """Return an object that is not a list, although it may have `items`."""
    if not isinstance(items := obj.get("items"), list) or not any(isinstance(each, Packed) for each in items):
        return obj
    if sum(len(each) for each in items if isinstance(each, Packed)) > objects_packing.MAX_OBJECT_CHARS:
        raise too_large(place)
    return obj | {"items": [each.take() if isinstance(each, Packed) else each for each in items]}


def _validate(obj: Json, place: str) -> bytes:
    """Validate one object, fill in its default namespace, and return its JSON. `place` is for errors."""
    kind, meta = obj.get("kind"), obj.get("metadata")
    if not kind or not isinstance(kind, str) or not isinstance(obj["apiVersion"], str):
        raise InputError(f"{place} is not a Kubernetes object: it has no kind and apiVersion. {EXPORT_HINT}")
    # A misspelt kind or apiVersion would pass for some other kind, and its slices would not be counted.
    for name, form, example in (("kind", _KIND, "Pod"), ("apiVersion", _API_VERSION, "v1 or apps/v1")):
        if not form.fullmatch(obj[name]):
            raise InputError(
                f"{place}: the {name} {excerpt(obj[name])} is not valid. Write it like {example}."
            )
    if kind == "Config":
        raise InputError(f"{place} is a kubeconfig. Pass it with --kubeconfig.")
    if kind == "Status":
        raise InputError(f"{place} is an error from the API server: {excerpt(str(obj.get('message')), 200)}.")
    if not isinstance(meta, dict) or not meta.get("name"):
        raise InputError(f"{place}, of kind {excerpt(kind)}, has no metadata.name. {EXPORT_HINT}")
    core = kind if obj["apiVersion"] == "v1" else ""
    if core == "Pod" or kind in _NAMESPACED_KINDS:
        meta["namespace"] = meta.get("namespace") or "default"
    elif core == "Node":
        meta.pop("namespace", None)
    place = f"{place} ({printable(kind)[:40]} {printable(str(meta['name']))[:80]})"
    try:
        encoded = msgspec.json.encode(obj)
        decoded = msgspec.json.decode(encoded, type={"Node": Node, "Pod": Pod}.get(core, KubeObject))
    except (msgspec.MsgspecError, UnicodeError, TypeError, OverflowError) as error:
        raise InputError(f"{place}: {printable(str(error))[:200]}. Fix that field.") from None
    for field, quantities in _quantities(decoded):
        for name, quantity in quantities.items():
            try:
                parse_quantity(quantity)
            except InputError as error:
                raise InputError(f"{place}, {printable(f'{field}.{name}')[:200]}: {error}") from None
    return encoded


def _quantities(decoded: KubeObject) -> Iterator[tuple[str, Quantities]]:
    """Yield each map of resource quantities in a node or pod, with the name of its field."""
    if isinstance(decoded, Node):
        yield "status.capacity", decoded.status.capacity
        yield "status.allocatable", decoded.status.allocatable
    elif isinstance(decoded, Pod):
        yield "spec.overhead", decoded.spec.overhead or {}
        requirements = [("spec.resources", decoded.spec.resources)]
        requirements += [
            (f"container {item.name}, resources", item.resources) for item in decoded.all_containers()
        ]
        for status in decoded.all_statuses():
            yield f"status of {status.name}, allocatedResources", status.allocated_resources or {}
            requirements.append((f"status of {status.name}, resources", status.resources))
        for field, resources in requirements:
            if resources is not None:
                yield f"{field}.requests", resources.requests
                yield f"{field}.limits", resources.limits
