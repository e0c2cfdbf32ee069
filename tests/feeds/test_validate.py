import msgspec
import pytest
from msgspec import inspect

from gputop.feeds.prometheus.decode import NodeSnapshotBuilder
from gputop.feeds.validate_snapshot import IMPOSSIBLE
from gputop.model.snapshot import ClusterSnapshot, NodeSnapshot
from gputop.model.validate import convert_valid
from gputop.node.sources.nvml.protocol import Reply
from gputop.util.exposition import Sample

GPU = {"node": "a", "gpu": "0", "uuid": "GPU-a"}


def unbounded(kind, path):
    match kind:
        case inspect.IntType() | inspect.FloatType() if kind.ge is None or kind.le is None:
            yield path
        case inspect.StructType():
            for field in kind.fields:
                yield from unbounded(field.type, f"{kind.cls.__name__}.{field.name}")
        case inspect.UnionType():
            for member in kind.types:
                yield from unbounded(member, path)
        case inspect.CollectionType():
            yield from unbounded(kind.item_type, path)
        case inspect.DictType():
            yield from unbounded(kind.value_type, path)


@pytest.mark.parametrize("kind", [NodeSnapshot, ClusterSnapshot])
def test_every_number_in_a_snapshot_declares_its_range(kind):
    assert list(unbounded(inspect.type_info(kind), "")) == [], "use a type from gputop/model/ranges.py"


def built(*samples):
    builder = NodeSnapshotBuilder("a")
    for name, labels, value in samples:
        builder.add(Sample(f"gputop_{name}", GPU | labels, float(value)))
    return builder.build(1, False)


def test_an_impossible_value_in_prometheus_costs_that_value_alone(monkeypatch):
    monkeypatch.setattr(msgspec.json, "encode", None)
    snapshot = built(
        ("gpu_utilization_ratio", {}, 7),
        ("gpu_temperature_celsius", {}, -5),
        ("mig_info", {"mig": "999999999"}, 1),
        ("mig_info", {"mig": "3"}, 1),
    )
    (gpu,) = snapshot.gpus
    assert (gpu.utilization_ratio, gpu.temperature_celsius) == (None, -5)
    assert [instance.id for instance in gpu.instances] == [3]
    assert snapshot.problems == (IMPOSSIBLE,)


def test_a_word_that_only_a_newer_exporter_knows_is_unknown_and_no_problem():
    snapshot = built(("gpu_mode_info", {"compute_mode": "novel", "virtualization": "none"}, 1))
    assert (snapshot.gpus[0].compute_mode, snapshot.gpus[0].virtualization, snapshot.problems) == (
        None,
        "none",
        (),
    )


def test_an_impossible_value_from_the_driver_does_not_fail_the_reading():
    reply, out_of_range = convert_valid({"cards": [{"uuid": "a", "power_watts": -1, "index": 2}]}, Reply)
    assert (reply.cards[0].power_watts, reply.cards[0].index, out_of_range) == (None, 2, {"power_watts"})
