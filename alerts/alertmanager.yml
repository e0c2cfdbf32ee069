# Merge into your Alertmanager config: put the one route below first among your `routes`, add the
# `inhibit_rules` to yours, and point the three receivers at your own. Other alerts are not affected.
route:
  receiver: gputop-inform
  routes:
    - matchers: ['alertname =~ "Gputop.+"']
      receiver: gputop-inform
      group_by: [cluster, alertname]
      group_wait: 5m
      group_interval: 1h
      repeat_interval: 24h
      routes:
        # Group by node, not by alert name, so that all the alerts from one fault make one incident.
        - matchers: ['severity = "critical"']
          receiver: gputop-page
          group_by: [cluster, node]
          group_wait: 30s
          group_interval: 5m
          repeat_interval: 4h
        # These two describe the whole fleet over hours, and open no ticket.
        - matchers: ['severity = "warning"', 'alertname =~ "Gputop(UtilizationLow|OomTargetMissed)"']
          receiver: gputop-inform
        - matchers: ['severity = "warning"']
          receiver: gputop-ticket
          group_wait: 1m
          group_interval: 10m
          repeat_interval: 12h

receivers:
  - name: gputop-page
  - name: gputop-ticket
  - name: gputop-inform

inhibit_rules:
  # A NotReady node inhibits every other alert on that node. A failed driver inhibits all but NotReady.
  - source_matchers: ['alertname = "GputopNodeNotReady"']
    target_matchers: ['alertname =~ "Gputop.+"', 'alertname != "GputopNodeNotReady"']
    equal: [cluster, node]
  - source_matchers: ['alertname = "GputopDriverDown"']
    target_matchers: ['alertname =~ "Gputop.+"', 'alertname !~ "Gputop(NodeNotReady|DriverDown)"']
    equal: [cluster, node]

  # On one GPU, each of these inhibits the later ones: GPU lost, hardware XID, recovery action.
  - source_matchers: ['alertname = "GputopGpuLost"']
    target_matchers: ['alertname =~ "Gputop.+"', 'alertname != "GputopGpuLost"']
    equal: [cluster, node, uuid]
  - source_matchers: ['alertname = "GputopXidHardware"']
    target_matchers: ['alertname =~ "Gputop(RecoveryNeeded|Xid(Warning|Application)|Ecc.+|RowRemap.+|SlicesUnhealthy)"']
    equal: [cluster, node, uuid]
  - source_matchers: ['alertname = "GputopRecoveryNeeded"']
    target_matchers: ['alertname =~ "Gputop(Xid(Warning|Application)|Ecc.+|RowRemapPending|SlicesUnhealthy)"']
    equal: [cluster, node, uuid]
  - source_matchers: ['alertname = "GputopRowRemapFailed"']
    target_matchers: ['alertname =~ "Gputop(Ecc.+|RowRemapPending|SlicesUnhealthy)"']
    equal: [cluster, node, uuid]

  # A failed GPU removes slices from its node, which causes these alerts.
  - source_matchers: ['alertname =~ "Gputop(GpuLost|GpusMissing|XidHardware)"']
    target_matchers: ['alertname =~ "Gputop(Oversubscribed|AdmissionFailed)"']
    equal: [cluster, node]

  - source_matchers: ['alertname = "GputopVramFilling"']
    target_matchers: ['alertname =~ "Gputop(VramNearlyFull|PodOverBudget)"']
    equal: [cluster, node, uuid]
  - source_matchers: ['alertname = "GputopGpuThrottled"', 'reason =~ ".+_thermal"']
    target_matchers: ['alertname = "GputopGpuHot"']
    equal: [cluster, node, uuid]
  - source_matchers: ['alertname = "GputopEncoderSaturated"']
    target_matchers: ['alertname = "GputopEncoderLatencyHigh"']
    equal: [cluster, node, uuid]
