# Alerts about `gputop guard`. They are silent in a cluster where none has run.
groups:
  - name: gputop.guard
    rules:
      - alert: GputopGuardBreakerOpen
        expr: |
          max by (cluster) (gputop_guard_cordoned_nodes)
          and on (cluster) gputop_guard_breaker_open == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The guard's breaker is open, with {{ $value }} node(s) cordoned. It cordons and evicts nothing more.
          command: gputop guard --status
          runbook_url: docs/runbooks.md#gputopguardbreakeropen

      # The value is the number of replicas that stand by. If all are gone, this keeps firing for a day.
      - alert: GputopGuardAbsent
        expr: |
          (
               count by (cluster) (group by (cluster, instance) (gputop_guard_leader))
            or 0 * group by (cluster) (max_over_time(gputop_guard_leader[1d]))
            or 0 * group by (cluster) (up{job="gputop-guard"})
          )
          unless on (cluster) gputop_guard_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No guard leads; {{ $value }} replica(s) are running.
          command: gputop guard --status
          runbook_url: docs/runbooks.md#gputopguardabsent

      - alert: GputopGuardPolicyStuck
        expr: |
          max by (cluster, policy) (gputop_guard_policy_stuck_seconds{mode="act"}) > 1800
          unless on (cluster) gputop_guard_breaker_open == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            The guard's {{ $labels.policy }} policy has been unable to do its work for {{ $value | humanizeDuration }}.
          command: gputop guard --status
          runbook_url: docs/runbooks.md#gputopguardpolicystuck
