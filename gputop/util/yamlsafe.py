"""Read untrusted YAML, with limits on nesting depth and on alias expansion."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from gputop.util.errors import InputError
from gputop.util.text import excerpt, printable

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000
"""How many values all the aliases of one text may stand for. Long text counts once per 100 characters."""

_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Loader(_Base):  # type: ignore[misc]
    """A YAML loader that reads scalars as Kubernetes does: dates, `=` and `1:30` are strings."""

    def text(self, node: yaml.ScalarNode) -> object:
        return self.construct_scalar(node)

    def number(self, node: yaml.ScalarNode) -> object:
        if ":" in node.value or len(node.value) > 100:
            return self.text(node)
        try:
            return _Base.yaml_constructors[node.tag](self, node)
        except (ValueError, IndexError):
            return self.text(node)


for _tag in ("timestamp", "value", "binary"):
    Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", Loader.text)
for _tag in ("int", "float"):
    Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", Loader.number)


def load_documents(text: str, what: str, *, unique_top_keys: bool = False) -> list[object]:
    """Return the value of each document, leaving out empty ones. `what` names the text in errors."""
    documents = []
    with _open_loader(text, what) as loader:
        while loader.check_node():
            node = loader.get_node()
            if unique_top_keys and isinstance(node, yaml.MappingNode):
                refuse_repeated_keys(node, what)
            documents.append(construct(loader, node, what))
    return [document for document in documents if document is not None]


def construct(loader: SafeConstructor, node: yaml.Node, what: str) -> object:
    """Return the value of a node."""
    try:
        return loader.construct_document(node)
    except (KeyError, TypeError, AttributeError):
        raise _error(what, node.start_mark, "a value in this document does not match its tag") from None


def compose_document(text: str, what: str) -> yaml.Node | None:
    """Return the only document as nodes, which know their line and column; None for an empty text."""
    with _open_loader(text, what) as loader:
        node: yaml.Node | None = loader.get_single_node()
    return node


def compose_documents(text: str, what: str) -> list[yaml.Node]:
    """Like `compose_document`, for a text that may hold several."""
    documents = []
    with _open_loader(text, what) as loader:
        while loader.check_node():
            documents.append(loader.get_node())
    return documents


@contextmanager
def _open_loader(text: str, what: str) -> Iterator[Loader]:
    with explaining_errors(text, what):
        for _ in checked_events(text, what):
            pass
        yield Loader(text)


@contextmanager
def explaining_errors(text: str, what: str) -> Iterator[None]:
    """Turn the errors of a block that parses the text into `InputError`."""
    # Checked here, since libyaml would give a byte offset and cannot be handed a lone surrogate.
    if found := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, found.start())
        column = found.start() - text.rfind("\n", 0, found.start()) - 1
        mark = yaml.Mark(what, found.start(), line, column, None, 0)
        raise _error(what, mark, f"the character U+{ord(found[0]):04X} is not allowed in YAML")
    try:
        yield
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise _error(what, error.problem_mark, f"not valid YAML ({printable(problem)[:200]})") from None


def checked_events(text: str, what: str) -> Iterator[yaml.Event]:
    """Yield the text's events. Raise `InputError` once it is nested too deeply or aliases expand too far.

    This walks the flat stream of events, because libyaml overflows the C stack when it builds a deep tree.
    """
    anchors: dict[str, tuple[int, int]] = {}  # size and height of each finished value
    opened: list[tuple[str | None, int]] = []  # anchor, and the count at its start
    heights = [0]
    count = aliased = 0
    for event in yaml.parse(text, Loader):
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 100
            count += size
            if event.anchor:
                anchors[event.anchor] = (size, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            heights.append(0)
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), height = opened.pop(), heights.pop() + 1
            heights[-1] = max(heights[-1], height)
            if anchor:
                anchors[anchor] = (count - start, height)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor is None or event.anchor not in anchors:
                raise _error(what, event.start_mark, "this alias refers to no value that ends before it")
            size, height = anchors[event.anchor]
            count += size
            aliased += size
            heights[-1] = max(heights[-1], height)
            if aliased > MAX_ALIASED_VALUES:
                problem = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values; write them out"
                raise _error(what, event.start_mark, problem)
        elif isinstance(event, yaml.DocumentEndEvent):
            anchors.clear()
        if len(opened) + heights[-1] > MAX_DEPTH:
            raise _error(what, event.start_mark, f"nested more than {MAX_DEPTH} levels deep")
        yield event


def refuse_repeated_keys(node: yaml.MappingNode, what: str) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                problem = f"{excerpt(key.value)} appears twice; put a line of --- between documents"
                raise _error(what, key.start_mark, problem)
            seen.add(key.value)


def _error(what: str, mark: Any, problem: str) -> InputError:
    place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
    return InputError(f"{what}{place}: {problem}.")
