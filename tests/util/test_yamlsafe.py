from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop.util.errors import InputError
from gputop.util.yamlsafe import compose_document, load_documents

LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
REFUSED = {
    "flow": ("[" * 1_000_000, "nest"),
    "just too deep": ("[" * 101 + "]" * 101, "line 1, column 101: nested more than 100"),
    "block": ("- " * 100_000, "nested more than 100"),
    "chain": (CHAIN, "nested more than 100"),
    "laughs": (LAUGHS, "aliases expand to more than 100,000"),
    "long text": (f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 1000}]", "aliases expand"),
    "cycle": ("&a [*a]", "refers to no value"),
    "cycle by a name used twice": ("- &a 1\n- &a [*a]", "line 2"),
    "syntax": ("a: 1\n b: 2", "line 2, column 3: not valid YAML"),
    "control": ("a: 1\nb: \0", "line 2, column 4: the character U.0000"),
}


@pytest.mark.parametrize("read", [load_documents, compose_document])
@pytest.mark.parametrize("case", REFUSED)
def test_bad_yaml_is_refused_with_its_location(read, case):
    text, message = REFUSED[case]
    with pytest.raises(InputError, match=f"^The file, .*{message}"):
        read(text, "The file")


def test_values_read_as_kubernetes_reads_them():
    text = "a: &a {day: 2026-01-02, at: 1:30, op: =, n: 3}\nb: {<<: *a, n: 0.5}\n---\n---\n[]"
    common = {"day": "2026-01-02", "at": "1:30", "op": "="}
    assert load_documents(text, "it") == [{"a": common | {"n": 3}, "b": common | {"n": 0.5}}, []]


def test_no_tag_runs_code():
    with pytest.raises(InputError, match="not valid YAML"):
        load_documents("!!python/name:os.getpid", "it")


def test_nodes_know_their_line_and_there_is_one_document_at_most():
    assert compose_document("# nothing", "it") is None
    assert compose_document("\na: 1", "it").value[0][0].start_mark.line == 1
    with pytest.raises(InputError, match="single document"):
        compose_document("a\n---\nb", "it")


PIECES = [
    *"[]{},?|>'\"#\n\t%\ud800",
    ": ",
    "- ",
    " ",
    "a",
    "0x_",
    "&a ",
    "*a",
    "<<",
    "---\n",
    '"\\ud800"',
    "!%ff ",
]
PIECES += [
    f"!!{tag} " for tag in ("int", "float", "bool", "set", "omap", "map", "seq", "binary", "timestamp")
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_gives_values_or_a_named_error(text):
    with suppress(InputError):
        assert isinstance(load_documents(text, "it"), list)
