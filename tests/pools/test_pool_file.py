import pytest

from gputop.pools.labels_and_taints import LabelsAndTaints
from gputop.pools.pool import Expectations, Sharing
from gputop.pools.pool_file import MAX_FILE_BYTES, parse_pools, pools_as_yaml, read_pool_file
from gputop.util.errors import InputError

FILE = """\
version: 1
pools:
  - name: vdi
    selector: pool=vdi
    sharing: {method: time-slicing, replicas: 8}
    labels: {gpu: true, role: "", old: null}
    taints: [{key: nvidia.com/gpu, value: "true", effect: NoSchedule}, "spot:NoExecute-"]
    expect: {driver: 535.10, gpus: 2}
"""


def test_values_are_read_as_typed():
    (pool,) = parse_pools(FILE, "f")
    assert pool.sharing == Sharing(method="time-slicing", replicas=8)
    assert pool.wanted == LabelsAndTaints(
        labels={"gpu": "true", "role": "", "old": None},
        taints={"nvidia.com/gpu:NoSchedule": "true", "spot:NoExecute": None},
    )
    assert pool.expect == Expectations(driver="535.10", gpus=2)
    assert parse_pools(pools_as_yaml([pool]), "f") == [pool]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_the_same(tmp_path, encoding):
    (path := tmp_path / "f").write_bytes((FILE + "---\n").replace("\n", "\r\n").encode(encoding))
    assert read_pool_file(str(path)) == parse_pools(FILE, str(path))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("version: 1", "version: 2", 1, "reads version 1"),
        ("version: 1", "kind: ConfigMap", 1, "not a pool file"),
        ("version: 1\npools", "all", 1, "--inventory"),
        ("version: 1\n", "", 1, "needs the key `version`"),
        ("    selector: pool=vdi\n", "", 3, "either a selector"),
        ("pool=vdi", "''", 4, "every node"),
        ("pool=vdi", "{pool: vdi}", 4, "one line of text"),
        ("pool=vdi", "pool=vdi desk", 4, "not a label selector"),
        ("pool=vdi", "nvidia.com/gpu.replicas=4", 4, "changes with the sharing"),
        ("    sharing", "\tsharing", 5, "Indent with spaces"),
        ("sharing:", "shareing:", 5, "Did you mean 'sharing'?"),
        ("time-slicing", "timeSlicing", 5, "Did you mean 'time-slicing'?"),
        ("time-slicing", "none", 5, "shares nothing"),
        ("replicas: 8", "replicas: 1", 5, "2 or more"),
        ("replicas: 8", "replicas: 2.5", 5, "not a whole number"),
        ("replicas: 8", "replicas: 8, replicas: 4", 5, "set twice"),
        ("replicas: 8", "replicas: 8, rename: maybe", 5, "not true or false"),
        ("gpu: true", "gpu: “true”", 6, "is not valid"),
        ("gpu: true", "a/b/c: x", 6, "is not valid"),
        ("gpu: true", "gpu: ", 6, "null to remove it"),
        ("gpu: true", "nvidia.com/device-plugin.config: x", 6, "follows from the sharing"),
        ("gpu: true", "nvidia.com/mig.config: all-1g.5gb", 6, "under its pods"),
        ("effect: NoSchedule", "effect: noschedule", 7, "Did you mean 'NoSchedule'?"),
        (", effect: NoSchedule", "", 7, "needs the key `effect`"),
        ("spot:NoExecute-", "node.kubernetes.io/unschedulable:NoSchedule", 7, "Kubernetes sets and removes"),
        ("spot:NoExecute-", "nvidia.com/gpu=no:NoSchedule", 7, "twice"),
        ("535.10", "latest", 8, "not a version"),
        ("gpus: 2}\n", "gpus: 2}\n  - {name: vdi, nodes: [a]}\n", 9, "already a pool vdi (f, line 3)"),
        ("gpus: 2}\n", "gpus: 2}\n---\npools: []\n", 10, "second document"),
    ],
)
def test_an_error_has_the_line_and_the_cause(old, new, line, cause):
    with pytest.raises(InputError) as raised:
        parse_pools(FILE.replace(old, new), "f")
    assert str(raised.value).startswith(f"f, line {line}")
    assert cause in str(raised.value)


@pytest.mark.parametrize(("size", "cause"), [(0, "is empty"), (MAX_FILE_BYTES + 1, "larger than the limit")])
def test_an_empty_or_a_huge_file(tmp_path, size, cause):
    (path := tmp_path / "f").write_text("#" * size)
    with pytest.raises(InputError, match=cause):
        read_pool_file(str(path))
