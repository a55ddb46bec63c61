# docs/runbook.md says what to do about each. Every gateway reports the whole fleet, hence `max`, and never
# `sum`, across instances.
groups:
  - name: regie
    rules:
      - alert: RegieDown
        expr: absent(regie_processes)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway gives metrics. They or Redis are down, they cannot start, or the monitor key is refused.

      # This one figure is the answering gateway's own, hence `min`.
      - alert: RegieDatabaseAway
        expr: min(regie_database_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A gateway cannot reach the database.

      - alert: RegieOutboxStuck
        expr: max(regie_outbox_oldest_seconds) > 60 unless min(regie_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The database answers, yet a change has waited {{ $value | humanizeDuration }} to be archived.

      - record: agent:regie_runs_lost:max
        expr: max by (agent) (regie_runs_total{reason="data_lost"})

      # An emptied Redis starts its counters again, perhaps after a long gap in the scrapes, and `increase` misses
      # that. So any count but the last one known is news.
      - alert: RegieDataLost
        expr: |
          agent:regie_runs_lost:max
            unless agent:regie_runs_lost:max == last_over_time(agent:regie_runs_lost:max[1d] offset 15m)
        labels: {severity: critical}
        annotations:
          summary: Redis has lost runs of {{ $labels.agent }}.

      - alert: RegieNoWorker
        expr: max by (agent) (regie_queue_depth) > 0 and max by (agent) (regie_queue_workers) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Runs wait for {{ $labels.agent }}, and no worker serves it.

      - alert: RegieQueueBacklog
        expr: max by (agent) (regie_queue_oldest_wait_seconds) > 30 unless max by (agent) (regie_queue_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A run of {{ $labels.agent }} has waited {{ $value | humanizeDuration }} for a worker.

      - record: agent:regie_runs:increase10m
        expr: max by (agent, status, reason) (increase(regie_runs_total[10m]))

      - alert: RegieRunsFailing
        expr: |
          (sum by (agent) (agent:regie_runs:increase10m{status="failed"}) >= 5)
            / sum by (agent) (agent:regie_runs:increase10m) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.agent }} fail."

      # The second half catches the first failure, which `increase` misses because its series is new.
      - alert: RegieModelAccountRefused
        expr: |
          max by (reason) (agent:regie_runs:increase10m{reason=~"model_auth|model_billing"}) > 0
            or max by (reason) (
              regie_runs_total{reason=~"model_auth|model_billing"} unless on (agent, reason) regie_runs_total offset 10m
            ) and on () regie_processes offset 10m
        labels: {severity: critical}
        annotations:
          summary: Runs fail with {{ $labels.reason }}.

      - alert: RegieWorkerDied
        expr: max by (agent) (increase(regie_takeovers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker died or froze while it held runs of {{ $labels.agent }}.

      - alert: RegieEventLoopBlocked
        expr: max by (role) (regie_event_loop_lag_seconds) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.role }} stalls for {{ $value | humanizeDuration }} at a time.

      - alert: RegieBudgetNearlySpent
        expr: max(regie_spent_today_usd) / max(regie_daily_budget_usd) > 0.8
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of today's budget is spent."

      - alert: RegieRedisNearlyFull
        expr: max(regie_redis_memory_used_ratio) > 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis uses {{ $value | humanizePercentage }} of its memory limit.
