"""Reads and writes the pool file. docs/pools.md has its format."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast, get_args

import msgspec
import yaml

from gputop.deviceplugin.profile import yaml_hint
from gputop.deviceplugin.yaml_nodes import child, line_of, name_of, pairs_of, text_at, value_of
from gputop.pools import values
from gputop.pools.labels_and_taints import LabelsAndTaints, Values, taint_with
from gputop.pools.pool import Expectations, Method, Pool, Sharing
from gputop.util.errors import InputError
from gputop.util.files import decode_text, read_bytes
from gputop.util.text import excerpt, printable, suggestion
from gputop.util.yaml_text import comment, dump_yaml
from gputop.util.yamlsafe import compose_documents

T = TypeVar("T")
Fields = dict[str, yaml.Node]

VERSION = 1
MAX_FILE_BYTES = 1 << 20

_POOL_KEYS = ("name", "selector", "nodes", "sharing", "labels", "taints", "expect")
_EXAMPLES = {
    "the file": "version: 1",
    "a pool": "- name: vdi",
    "sharing": "sharing: {method: none}",
    "labels": "labels: {gpu: nvidia}",
    "expect": "expect: {gpus: 2}",
}
_EXPECTATIONS: dict[str, Callable[[str], Any]] = {
    "driver": values.read_version,
    "plugin": values.read_version,
    "gpus": values.read_count,
    "persistence_mode": values.read_boolean,
    "reserved_cpu": values.read_quantity,
    "reserved_memory": values.read_quantity,
}


def read_pool_file(path: str) -> list[Pool]:
    """Read the file at `path`, or standard input for `-`. An error names the line and the cause."""
    name = "standard input" if path == "-" else printable(path)
    return parse_pools(decode_text(read_bytes(path, name, MAX_FILE_BYTES), name), name)


def parse_pools(text: str, name: str) -> list[Pool]:
    try:
        documents = [node for node in compose_documents(text, name) if value_of(node) is not None]
    except InputError as error:
        raise InputError(f"{error} {yaml_hint(text)}") from None
    if not documents:
        raise InputError(f"{name} is empty. `gputop pools -o yaml` writes a file to start from.")
    return _Reader(name).pools(documents)


class _Reader:
    """Turns the YAML nodes of one file into pools."""

    def __init__(self, file: str) -> None:
        self._file = file

    def pools(self, documents: list[yaml.Node]) -> list[Pool]:
        root, *others = documents
        if kind := text_at(root, "kind"):
            problem = (
                f"this is a Kubernetes {excerpt(kind)}, not a pool file. `gputop pools -o yaml` writes one."
            )
            raise self._error(root, problem)
        if any(name_of(key) in ("all", "_meta") or child(value, "hosts") for key, value in pairs_of(root)):
            raise self._error(root, "this is an Ansible inventory. Pass it with --inventory.")
        if others:
            raise self._error(others[0], "a second document starts here. Put all pools in one list.")
        fields = self._fields(root, "the file", ("version", "pools"), required=("version", "pools"))
        if (version := self._read(fields, "version", str)) != str(VERSION):
            problem = f"version is {excerpt(version or '')}, and this gputop reads version {VERSION}."
            raise self._error(fields["version"], problem)
        pools: dict[str, Pool] = {}
        for node in self._items(fields, "pools"):
            pool = self._pool(node)
            if pools.setdefault(pool.name, pool) is not pool:
                raise self._error(node, f"there is already a {pools[pool.name].title}. Rename one.")
        if not pools:
            raise self._error(fields["pools"], "pools is empty.")
        return list(pools.values())

    def _pool(self, node: yaml.Node) -> Pool:
        fields = self._fields(node, "a pool", _POOL_KEYS, required=("name",))
        names = tuple(self._text(item, "nodes") for item in self._items(fields, "nodes"))
        if ("selector" in fields) == bool(names):
            raise self._error(node, "a pool needs either a selector, such as pool=vdi, or a list of nodes.")
        expect = self._fields(fields.get("expect"), "expect", _EXPECTATIONS)
        return Pool(
            name=self._read(fields, "name", values.read_name) or "",
            selector=self._read(fields, "selector", values.read_selector) or "",
            nodes=names,
            sharing=self._sharing(fields["sharing"]) if "sharing" in fields else None,
            wanted=LabelsAndTaints(labels=self._labels(fields.get("labels")), taints=self._taints(fields)),
            expect=Expectations(**{key: self._read(expect, key, _EXPECTATIONS[key]) for key in expect}),
            origin=self._place(node),
        )

    def _sharing(self, node: yaml.Node) -> Sharing:
        fields = self._fields(node, "sharing", Sharing.__struct_fields__, required=("method",))
        method, methods = self._read(fields, "method", str) or "", get_args(Method)
        if method not in methods:
            problem = f"the method {excerpt(method)} is none of {', '.join(methods)}."
            raise self._error(fields["method"], problem + suggestion(method, methods))
        replicas = self._read(fields, "replicas", values.read_count)
        rename = self._read(fields, "rename", values.read_boolean)
        refuses = self._read(fields, "fail_requests_greater_than_one", values.read_boolean)
        if method == "none":
            if replicas not in (None, 1) or rename or refuses:
                raise self._error(node, "the method none shares nothing. Remove the other keys of sharing.")
            return Sharing(method="none")
        if replicas is None or replicas < 2:
            problem = f"{method} needs 2 or more replicas. For whole GPUs, use the method none."
            raise self._error(fields.get("replicas", node), problem)
        return Sharing(
            method=cast(Method, method),
            replicas=replicas,
            rename=rename,
            fail_requests_greater_than_one=refuses,
        )

    def _labels(self, node: yaml.Node | None) -> Values:
        labels: Values = {}
        for key, entry in self._fields(node, "labels").items():
            text = self._text(entry, key)
            if value_of(entry) is None and not text:
                problem = (
                    f'the label {excerpt(key)} has no value. Write "" for an empty one, or null to remove it.'
                )
                raise self._error(entry, problem)
            labels[key] = None if value_of(entry) is None else text
            with self._at(entry, "labels"):
                values.check_label(key, labels[key])
        return labels

    def _taints(self, fields: Fields) -> Values:
        taints: Values = {}
        for node in self._items(fields, "taints"):
            entry: str | dict[str, str]
            if isinstance(node, yaml.MappingNode):
                parts = self._fields(node, "a taint", values.TAINT_KEYS, required=("key", "effect"))
                entry = {key: self._read(parts, key, str) or "" for key in parts}
            else:
                entry = self._text(node, "a taint")
            with self._at(node, "taints"):
                id, value = values.read_taint(entry)
                if taints.setdefault(id, value) != value:
                    raise InputError(f"{id} is there twice, with different values. Keep one.")
        return taints

    def _fields(
        self, node: yaml.Node | None, what: str, known: Collection[str] = (), required: Iterable[str] = ()
    ) -> Fields:
        """Return a mapping's entries. With `known`, any other key is an error."""
        if node is None:
            return {}
        if not isinstance(node, yaml.MappingNode) and value_of(node) is not None:
            raise self._error(node, f"{what} must be keys with values, as in `{_EXAMPLES[what]}`.")
        fields: Fields = {}
        for key, value in pairs_of(node):
            if (name := name_of(key)) in fields:
                raise self._error(key, f"{excerpt(name)} is set twice in {what}. Keep one.")
            if known and name not in known:
                hint = f" {yaml_hint(name)}" if "\xa0" in name else suggestion(name, known)
                problem = f"{what} has no key {excerpt(name)}.{hint} Its keys are {', '.join(known)}."
                raise self._error(key, problem)
            fields[name] = value
        if missing := next((name for name in required if name not in fields), None):
            raise self._error(node, f"{what} needs the key `{missing}`.")
        return fields

    def _items(self, fields: Fields, key: str) -> list[yaml.Node]:
        if (node := fields.get(key)) is None or value_of(node) is None:
            return []
        if not isinstance(node, yaml.SequenceNode):
            raise self._error(node, f"{key} must be a list, with a dash before each entry.")
        return list(node.value)

    def _text(self, node: yaml.Node, what: str) -> str:
        """Return a scalar as it was typed, so that `535.10` and `true` need no quotes."""
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(
                node, f"{printable(what)[:80]} must be one line of text, not a list or a mapping."
            )
        return str(node.value).strip()

    def _read(self, fields: Fields, key: str, parse: Callable[[str], T]) -> T | None:
        if (node := fields.get(key)) is None:
            return None
        text = self._text(node, key)
        with self._at(node, key):
            return parse("" if value_of(node) is None else text)

    @contextmanager
    def _at(self, node: yaml.Node, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self._error(node, f"{key}: {error}") from None

    def _place(self, node: yaml.Node) -> str:
        return f"{self._file}, line {line_of(node)}"

    def _error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self._place(node)}: {problem}")


def pools_as_yaml(pools: Iterable[Pool], remarks: Iterable[str] = ()) -> str:
    """Return a pool file, with the remarks as comments at its top."""
    return "".join(map(comment, remarks)) + dump_yaml({"version": VERSION, "pools": list(map(_entry, pools))})


def _entry(pool: Pool) -> dict[str, Any]:
    taints = [
        f"{id}-" if value is None else msgspec.to_builtins(taint_with(id, value))
        for id, value in pool.wanted.taints.items()
    ]
    entry = {
        "name": pool.name,
        "selector": pool.selector,
        "nodes": list(pool.nodes),
        "sharing": msgspec.to_builtins(pool.sharing),
        "labels": pool.wanted.labels,
        "taints": taints,
        "expect": msgspec.to_builtins(pool.expect),
    }
    return {key: value for key, value in entry.items() if value}
