"""Parse the YAML of an `--objects` file one item at a time."""

from collections.abc import Iterator
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.resolver import Resolver

from gputop.kube.objects_packing import Packer, too_large
from gputop.util.errors import InputError
from gputop.util.yamlsafe import Loader, checked_events, construct, explaining_errors, refuse_repeated_keys

MAX_OBJECT_VALUES = 500_000
"""How many keys and values are held at once. Until its item is packed, each takes about 500 bytes."""


def yaml_documents(text: str, packer: Packer) -> Iterator[object]:
    """Yield each document that is not empty, packed, or if it is a list, with each of its items packed."""
    what = packer.what
    with explaining_errors(text, what):
        loader = _ItemLoader(text, packer)
        while loader.check_node():
            node = loader.next_document()
            if isinstance(node, yaml.MappingNode):
                refuse_repeated_keys(node, what)
            document = construct(loader, node, what)
            # kubectl prints a List's kind after its items; nothing else shows that YAML is incomplete.
            if isinstance(document, dict) and document.keys() == {"apiVersion", "items"}:
                raise InputError(f"{what} is cut short: its last lines, with 'kind: List', are missing.")
            if document is not None:
                yield packer.pack(document, 0)


class _PackedNode(yaml.ScalarNode):
    """An item that has been constructed and packed."""


class _ItemLoader(Composer, SafeConstructor, Resolver):
    """A loader that packs each item of a document's list as soon as it has been parsed."""

    yaml_constructors = Loader.yaml_constructors
    text = Loader.text

    def __init__(self, text: str, packer: Packer) -> None:
        Composer.__init__(self)
        SafeConstructor.__init__(self)
        Resolver.__init__(self)
        self._packer = packer
        self._events = checked_events(text, packer.what)
        self._next: yaml.Event | None = next(self._events)
        self._path: list[object] = []
        """The key or index of each node that is being composed."""
        self._held = 0
        self._anchored = 0
        """How many of the values that are held stay so, since a later alias may refer to them."""

    def next_document(self) -> Any:
        self._held = self._anchored = 0
        return self.compose_document()

    def check_event(self, *choices: type) -> bool:
        return isinstance(self._next, choices)

    def peek_event(self) -> Any:
        return self._next

    def get_event(self) -> Any:
        event, self._next = self._next, next(self._events, None)
        return event

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event, held, anchored = self.peek_event(), self._held, self._anchored
        self._held += 1
        if self._held > MAX_OBJECT_VALUES:
            raise too_large(f"{self._packer.what}, line {event.start_mark.line + 1},")
        self._path.append(index.value if isinstance(index, yaml.ScalarNode) else index)
        node = super().compose_node(parent, index)
        self._path.pop()
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchored = anchored + self._held - held
        if node is None or not (isinstance(parent, yaml.SequenceNode) and self._path[1:] in ([], ["items"])):
            return node
        self._held = held + self._anchored - anchored
        item = self._packer.pack(construct(self, node, self._packer.what), len(self._path))
        return _PackedNode("", item)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        return node.value if isinstance(node, _PackedNode) else super().construct_object(node, deep)
