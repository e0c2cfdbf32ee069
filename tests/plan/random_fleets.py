"""Random fleets whose workloads use every filter of the scheduler, on nodes that are nearly full."""

import msgspec

from gputop.model.k8s.pod_dependencies import PersistentVolume, PersistentVolumeClaim, PodDependencies
from tests.plan.fleets import GPU, as_pod, budget, fleet, node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
APPS = [f"app{number}" for number in range(6)]


class RandomFleet:
    """A fleet with the objects that it depends on, drawn from a `random.Random`."""

    def __init__(self, chance, size):
        self._chance, self._claims, self._volumes = chance, {}, {}
        self.names = [f"n{number:03}" for number in range(size)]
        self._templates = {app: self._template(app) for app in APPS}
        self._most_pods = chance.choice([2, 4, 7])
        views = [self._node(name) for name in self.names]
        waiting = [as_pod(self._pod(f"w{number}")) for number in range(chance.choice([0, 0, 1, 4, 8]))]
        self.fleet = fleet(*views, unbound=tuple(waiting))
        selectors = chance.sample([*({"app": app} for app in APPS), {"tier": "a"}, {}], 3)
        self.related = PodDependencies(
            budgets=tuple(budget(f"b{at}", chance.randrange(3), each) for at, each in enumerate(selectors)),
            claims=self._claims,
            volumes=self._volumes,
            namespaces=chance.choice([None, {"ns": {"team": "x"}, "other": {}}]),
            allocation_policies={name: chance.choice(["packed", "unknown"]) for name in self.names[::4]},
        )

    def _some(self, share, **fields):
        return {key: value for key, value in fields.items() if self._chance.random() < share}

    def _selector(self, app):
        among = {"key": "app", "values": self._chance.sample(APPS, 2)}
        return self._chance.choice(
            [
                *[{"matchLabels": {"app": app}}] * 4,
                {"matchLabels": {"app": self._chance.choice(APPS)}},
                {"matchLabels": {"tier": "a"}, "matchExpressions": [among | {"operator": "NotIn"}]},
                {"matchExpressions": [among | {"operator": "In"}]},
                {"matchExpressions": [{"key": "odd", "operator": "Exists"}]},
                {},
                None,
            ]
        )

    def _terms(self, app, keys):
        return [
            {"topologyKey": key, "labelSelector": self._selector(app)}
            | self._some(0.15, namespaces=["other"], namespaceSelector={"matchLabels": {"team": "x"}})
            for key in self._chance.sample(keys, self._chance.choice([1, 1, 2]))
        ]

    def _node_selector(self):
        terms = [
            {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["0"]}]},
            {"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["z0"]}]},
            {"matchExpressions": [{"key": "rack", "operator": "DoesNotExist"}]},
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": self.names[1::3]}]},
        ]
        return {"nodeSelectorTerms": self._chance.sample(terms, self._chance.choice([1, 2]))}

    def _template(self, app):
        chance = self._chance
        spreads = [
            term
            | self._some(0.3, maxSkew=2, minDomains=3, matchLabelKeys=["odd"], nodeTaintsPolicy="Honor")
            | self._some(0.15, nodeAffinityPolicy="Ignore", whenUnsatisfiable="ScheduleAnyway")
            for term in self._terms(app, [ZONE, ZONE, HOST, "rack"])
        ]
        affinity = self._some(
            0.2,
            nodeAffinity={REQUIRED: self._node_selector()},
            podAffinity={REQUIRED: self._terms(app, [ZONE, "rack"])},
            podAntiAffinity={REQUIRED: self._terms(app, [HOST, HOST, HOST, "rack"])},
        )
        slices = chance.choice([0, 1, 1, 1, 2])
        requests = {"cpu": chance.choice(["100m", "1", "3"])} | ({GPU: slices} if slices else {})
        ports = [{"hostPort": 80, "hostIP": chance.choice(["", "10.0.0.1", "10.0.0.2"])}]
        spec = (
            {
                "containers": [
                    {"name": "main", "resources": {"requests": requests}} | self._some(0.1, ports=ports)
                ]
            }
            | {"affinity": affinity}
            | self._some(
                0.4, topologySpreadConstraints=spreads, tolerations=[{"key": "a", "operator": "Exists"}]
            )
            | self._some(0.1, nodeSelector={ZONE: "z1"}, priority=5, tolerations=[{"operator": "Exists"}])
        )
        meta = {"namespace": chance.choice(["ns", "ns", "ns", "other"])}
        if not slices and chance.random() < 0.3:
            spec["schedulerName"], meta["annotations"] = "kai-scheduler", {"gpu-fraction": "0.4"}
        spec |= self._some(0.05, schedulerName="other", resourceClaims=[{"name": "gpu"}])
        owner = chance.choice(["ReplicaSet"] * 6 + ["StatefulSet", "StatefulSet", "Job", "DaemonSet"])
        return spec, meta, slices, owner, chance.choice("ab")

    def _claim(self, namespace, name):
        modes = self._chance.choice([[], ["ReadWriteOncePod"]])
        claim = {"spec": {"volumeName": name, "accessModes": modes}}
        volume = self._some(
            0.5,
            metadata={"labels": {ZONE: "z0__z1"}},
            spec={"nodeAffinity": {"required": self._node_selector()}},
        )
        self._claims[f"{namespace}/{name}"] = msgspec.convert(claim, PersistentVolumeClaim)
        self._volumes[name] = msgspec.convert(volume, PersistentVolume)
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}

    def _pod(self, suffix, cards=1):
        chance = self._chance
        spec, meta, slices, owner, tier = self._templates[app := chance.choice(APPS)]
        meta = meta | {"labels": {"app": app, "tier": tier} | self._some(0.3, odd="yes")}
        meta |= self._some(0.04, deletionTimestamp="2027-01-15T07:00:00Z")
        if owner == "StatefulSet":
            spec = spec | self._claim(meta["namespace"], chance.choice([suffix, suffix, app]))
        mib = chance.choice([None, *range(500, 6000, 500)]) if slices else None
        return pod(
            f"{app}-{suffix}",
            mib,
            card=chance.randrange(cards) if slices else None,
            slices=slices,
            owner=owner,
            meta=meta,
            spec=spec,
            **self._some(0.1, encoder_sessions=1),
        )

    def _node(self, name):
        chance = self._chance
        cards = chance.choice([1, 2])
        tenants = [self._pod(f"{name}-{at}", cards) for at in range(chance.randint(0, self._most_pods))]
        taints = [
            {"key": chance.choice("ab"), "effect": chance.choice(["NoSchedule", "PreferNoSchedule"])}
            for _ in range(chance.choice([0, 0, 0, 0, 1, 2]))
        ]
        labels = self._some(0.9, **{ZONE: f"z{chance.randrange(3)}", "rack": str(chance.randrange(4))})
        is_mps = chance.random() < 0.1
        return node(
            name,
            tenants,
            cards=cards,
            replicas=chance.choice([2, 4, 8]),
            cpu=chance.choice([4, 16]),
            labels=labels | ({f"{GPU}.sharing-strategy": "mps"} if is_mps else {}),
            spec={"taints": taints} | self._some(0.05, unschedulable=True),
            allocatable=self._some(0.05, pods=3, **{GPU: 0}),
            gpu=({"sharing": "mps"} if is_mps else {}) | self._some(0.1, has_encoder=False),
            **self._some(0.07, snapshot=None, pods_complete=False),
        )
