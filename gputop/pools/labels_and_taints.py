"""Some labels and taints of a node, as a value that can be compared, written and undone."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from gputop.model.base import Record
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint

Values = dict[str, str | None]


def taint_id(taint: Taint) -> str:
    """Return `key:effect`. A node has at most one taint with both."""
    return f"{taint.key}:{taint.effect}"


def taint_with(id: str, value: str) -> Taint:
    key, _, effect = id.rpartition(":")
    return Taint(key, value, effect)


class LabelsAndTaints(Record, frozen=True, kw_only=True, omit_defaults=True):
    """The values of some labels and taints. None stands for one that is absent."""

    labels: Values = {}
    taints: Values = {}
    """By `taint_id`."""

    @classmethod
    def of(cls, labels: Mapping[str, str], taints: Iterable[Taint]) -> "LabelsAndTaints":
        return cls(labels=dict(labels), taints={taint_id(taint): taint.value for taint in taints})

    @classmethod
    def of_node(cls, node: Node) -> "LabelsAndTaints":
        return cls.of(node.metadata.labels, node.spec.taints)

    def __bool__(self) -> bool:
        return bool(self.labels or self.taints)

    def __or__(self, other: "LabelsAndTaints") -> "LabelsAndTaints":
        return LabelsAndTaints(labels=self.labels | other.labels, taints=self.taints | other.taints)

    def unlike(self, other: "LabelsAndTaints") -> "LabelsAndTaints":
        """Return the entries whose value in `other` differs."""
        return LabelsAndTaints(
            labels={key: value for key, value in self.labels.items() if other.labels.get(key) != value},
            taints={key: value for key, value in self.taints.items() if other.taints.get(key) != value},
        )

    def without(self, other: "LabelsAndTaints") -> "LabelsAndTaints":
        """Return the entries that `other` does not name."""
        return LabelsAndTaints(
            labels={key: value for key, value in self.labels.items() if key not in other.labels},
            taints={key: value for key, value in self.taints.items() if key not in other.taints},
        )

    def only(self, other: "LabelsAndTaints") -> "LabelsAndTaints":
        """Return the entries that `other` names too."""
        return self.without(self.without(other))

    def values_in(self, other: "LabelsAndTaints") -> "LabelsAndTaints":
        """Return the same entries, with the values that they have in `other`."""
        return LabelsAndTaints(
            labels={key: other.labels.get(key) for key in self.labels},
            taints={key: other.taints.get(key) for key in self.taints},
        )

    @property
    def names(self) -> list[str]:
        return [*(f"label {key}" for key in self.labels), *(f"taint {id}" for id in self.taints)]

    @property
    def present_taints(self) -> list[Taint]:
        return [taint_with(id, value) for id, value in self.taints.items() if value is not None]

    @property
    def blocking_taints(self) -> list[Taint]:
        """The present taints that a pod must tolerate."""
        return [taint for taint in self.present_taints if taint.effect != "PreferNoSchedule"]

    def labels_after(self, labels: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in {**labels, **self.labels}.items() if value is not None}

    def taints_after(self, taints: Iterable[Taint]) -> tuple[Taint, ...]:
        return (*(taint for taint in taints if taint_id(taint) not in self.taints), *self.present_taints)

    def applied_to(self, node: Node) -> Node:
        return replace(
            node,
            metadata=replace(node.metadata, labels=self.labels_after(node.metadata.labels)),
            spec=replace(node.spec, taints=self.taints_after(node.spec.taints)),
        )

    def diff_from(self, before: "LabelsAndTaints") -> Iterator[str]:
        """Yield a line with `-` for each value that goes, and one with `+` for each that comes."""
        for key, value in self.labels.items():
            for sign, text in (("-", before.labels.get(key)), ("+", value)):
                if text is not None:
                    yield f"{sign} label {key}={text}"
        for id, value in self.taints.items():
            for sign, text in (("-", before.taints.get(id)), ("+", value)):
                if text is not None:
                    yield f"{sign} taint {taint_with(id, text)}"
