import io
import json
import sys
import tracemalloc
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gputop.kube import objects_file, objects_json, objects_packing, objects_yaml
from gputop.kube.in_memory_server import InMemoryApiServer
from gputop.kube.objects_file import iter_objects, read_objects
from gputop.model.k8s.objects import Node, Pod
from gputop.util.errors import InputError

NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu-1", "uid": "1"}}
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "é", "namespace": "a", "uid": "2"}}
LIST = {"apiVersion": "v1", "items": [NODE, POD], "kind": "List"}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_objects(tmp_path / "file")

    return read


def typed_list(obj):
    return json.dumps(
        {"apiVersion": "v1", "kind": obj["kind"] + "List", "items": [{"metadata": obj["metadata"]}]}
    )


FORMS = {
    "json": json.dumps(LIST),
    "yaml": yaml.safe_dump(LIST),
    "array": json.dumps([NODE, POD]),
    "documents": yaml.safe_dump_all([NODE, None, POD]),
    "joined": json.dumps(NODE) + json.dumps(POD),
    "joined with marks": f"\ufeff{json.dumps(NODE)}\n\ufeff{json.dumps(POD)}\n",
    "typed": typed_list(NODE) + "\n" + typed_list(POD),
    "repeated": json.dumps(LIST) * 2,
    "nulls": json.dumps([NODE | {"spec": None}, None, POD, {"kind": "PodList", "items": None}]),
    "powershell": yaml.safe_dump(LIST, allow_unicode=True).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_objects(read, form):
    assert read(FORMS[form]) == [NODE, POD]


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["json"].encode())))
    assert read_objects("-") == [NODE, POD]


async def test_yaml_written_by_hand_is_served_as_the_api_would(read):
    api = InMemoryApiServer(
        read("""
kind: Node
metadata: {name: 7, creationTimestamp: 2026-01-02T03:04:05Z, labels: {gpu: true, count: 4, role: null}}
spec: {taints: [{key: gpu, value: true, effect: NoSchedule}]}
status: {allocatable: {nvidia.com/gpu: 8, cpu: 1.5}, conditions: [{type: Ready, status: True}]}
---
{kind: Pod, metadata: {name: a, uid: x}, spec: {nodeName: 7}}
---
{kind: Pod, metadata: {name: copy, uid: x}}
""")
    ).api("file")
    (node,) = await api.list("/api/v1/nodes", Node)
    assert (node.name, node.ready, node.allocatable) == ("7", True, {"nvidia.com/gpu": 8, "cpu": 1500})
    assert node.metadata.labels == {"gpu": "true", "count": "4", "role": ""}
    assert (node.metadata.creation_timestamp.day, node.spec.taints[0].value) == (2, "true")
    first, second = await api.list("/api/v1/namespaces/default/pods", Pod)
    assert (first.spec.node_name, first.uid == second.uid) == ("7", False)


WRONG = {
    "is empty": " \n",
    "a table from kubectl": "NAMESPACE   NAME   READY\na   b   1/1\n",
    "kubectl describe": "Name:         gpu-1\nRoles:  <none>\n",
    "is /metrics output": 'DCGM_FI_DEV_GPU_UTIL{gpu="0"} 1\n',
    "a message from kubectl": "error: You must be logged in to the server",
    "a kubeconfig": "kind: Config\napiVersion: v1",
    "an error from the API server: 'no'": '{"kind": "Status", "message": "no"}',
    r"line 1, column \d+: the JSON is cut short": json.dumps(LIST)[:70],
    "its last lines": yaml.safe_dump(LIST).removesuffix("kind: List\n"),
    "line 2, column 1: not valid JSON": '{"a": 1\n"b": 2, "more": 3}',
    "'apiVersion' appears twice": yaml.safe_dump(LIST) * 2,
    "only the first page": json.dumps(LIST | {"metadata": {"continue": "x"}}),
    "item 2 is not a Kubernetes object": json.dumps([NODE, 3]),
    "column 9: not valid JSON": '{"a": 1 ]',
    "the kind 'pod' is not valid": json.dumps(POD | {"kind": "pod"}),
    "the apiVersion 'V1' is not valid": json.dumps(POD | {"apiVersion": "V1"}),
    "Markdown fence": "```json\n{}\n```",
    "starts with a comment": "// saved today\n{}",
    "line 2, has a no-break space": "apiVersion: v1\nkind:\xa0List\nitems: []",
    "has no metadata.name": '{"kind": "Pod"}',
    r"\(Pod é\).*\$\.spec\.containers": json.dumps(POD | {"spec": {"containers": 3}}),
    r"\(Node gpu-1\), status.capacity.memory: '4 GB' is not a quantity": json.dumps(
        NODE | {"status": {"capacity": {"memory": "4 GB"}}}
    ),
    "container main, resources.limits.cpu": json.dumps(
        POD | {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "two"}}}]}}
    ),
    "nested more than 100": "[" * 100_000,
    "thousands of digits": f"[{'1' * 5000}]",
    "gzip": b"\x1f\x8b\x08",
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_file_is_refused_with_the_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(WRONG[message])


def test_a_file_that_is_absent_or_too_large_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_objects(tmp_path / "big")
    with (tmp_path / "big").open("wb") as file:
        file.truncate(objects_file.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 256 MiB"):
        read_objects(tmp_path / "big")


@pytest.fixture
def small_window(monkeypatch):
    """One of these objects fits the window of the JSON parser, and a list of them does not."""
    for module in (objects_json, objects_packing):
        monkeypatch.setattr(module, "MAX_OBJECT_CHARS", 200)


def pods(count, **more):
    return [
        POD | {"metadata": {"name": f"p{n}", "namespace": "a", "uid": f"u{n}"}} | more for n in range(count)
    ]


@pytest.mark.usefixtures("small_window")
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(pods(9)),
        json.dumps({"items": [None, *pods(9)], "kind": "List"}, indent=1),
        json.dumps({"items": [{"metadata": each["metadata"]} for each in pods(9)], "kind": "PodList"}),
        json.dumps([{"items": pods(5)}, {"items": pods(9)}]),
        f"{' ' * 999}\n---\n".join(map(json.dumps, pods(9))),
    ],
    ids=["array", "list", "kind after the items", "array of lists", "joined"],
)
def test_json_that_is_larger_than_the_window_is_read_in_full(read, text):
    assert read(text) == pods(9)


@pytest.mark.usefixtures("small_window")
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("good", "bad"),
    [('"p7"', "p7,"), ('"kind": "List"', "4: 5"), ('"kind": "List"', '"kind" []'), ("],", "}")],
)
def test_a_mistake_beyond_the_first_window_is_placed_as_json_places_it(read, indent, good, bad):
    text = json.dumps({"items": pods(9), "kind": "List"}, indent=indent).replace(good, bad)
    with pytest.raises(json.JSONDecodeError) as plain:
        json.loads(text)
    with pytest.raises(InputError, match=f"line {plain.value.lineno}, column {plain.value.colno}: not valid"):
        read(text)


@pytest.mark.usefixtures("small_window")
def test_a_long_file_that_is_cut_anywhere_is_called_cut_short(read):
    text = json.dumps({"items": pods(4), "kind": "List"})
    for end in range(200, len(text), 3):
        with pytest.raises(InputError, match="cut short"):
            read(text[:end])


@pytest.mark.usefixtures("small_window")
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{} for _ in range(100)], "holds more than 20 objects"),
        ({"items": [{"items": [{}] * 9}] * 9}, "holds more than 20 objects"),
        ([POD | {"spec": {"containers": [{} for _ in range(100)]}}], "too large for a Kubernetes object"),
        (POD | {f"key{number}": number for number in range(50)}, "too large for a Kubernetes object"),
        (POD | {"items": pods(9)}, "too large for a Kubernetes object"),
    ],
)
def test_what_cannot_be_held_is_refused(read, monkeypatch, dump, content, message):
    monkeypatch.setattr(objects_packing, "MAX_OBJECTS", 20)
    monkeypatch.setattr(objects_yaml, "MAX_OBJECT_VALUES", 60)
    with pytest.raises(InputError, match=message):
        read(dump(content))


def test_yaml_holds_only_one_item_and_the_anchors(read, monkeypatch):
    monkeypatch.setattr(objects_yaml, "MAX_OBJECT_VALUES", 60)
    sharing = pods(30, spec={"nodeName": "gpu-1"})
    assert read(yaml.safe_dump({"items": sharing, "kind": "List"})) == sharing
    with pytest.raises(InputError, match="too large"):
        read("".join(f"- &a{number} [1, 2, 3]\n" for number in range(30)))


def test_an_object_that_is_not_a_list_keeps_its_items(read):
    menu = POD | {"apiVersion": "example.com/v1", "kind": "Menu", "items": ["a", {"b": 1}]}
    assert read(yaml.safe_dump(menu)) == [menu]


def test_a_file_is_served_from_a_few_times_its_size_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(objects_json, "MAX_OBJECT_CHARS", 10_000)
    text = json.dumps(pods(150, extra=[{"a": number} for number in range(100)]))
    monkeypatch.setattr(objects_file, "MAX_FILE_BYTES", len(text))
    (tmp_path / "file").write_text(text)
    tracemalloc.start()
    try:
        server = InMemoryApiServer(iter_objects(tmp_path / "file"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(server.objects("Pod")), peak < 5 * len(text)) == (150, True)


KEYS = st.sampled_from(
    ["kind", "apiVersion", "items", "metadata", "name", "uid", "labels", "spec", "status", "data"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.sampled_from(["Pod", "List", "v1", "", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@given(st.sampled_from([{}, POD, NODE, LIST]), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_json_gives_objects_that_can_be_served_or_a_named_error(tmp_path_factory, base, changes):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(base | changes))
    with suppress(InputError):
        objects = read_objects(path)
        assert all(InMemoryApiServer().put(obj)["metadata"]["uid"] for obj in objects)
