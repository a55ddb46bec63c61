# promtool test rules deploy/alerts.test.yml. A sample a minute.
rule_files: [alerts.yml]

tests:
  - name: metrics stop after five minutes
    interval: 1m
    input_series:
      - {series: 'regie_processes{role="worker"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: RegieDown, eval_time: 7m}
      - alertname: RegieDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gateway gives metrics. They or Redis are down, they cannot start, or the monitor key is refused.

  - name: one gateway loses the database for a moment, and later for long
    interval: 1m
    input_series:
      - {series: 'regie_database_up{instance="a"}', values: 1x20}
      - {series: 'regie_database_up{instance="b"}', values: 1 0 1 1 1 0x9 1x5}
      - {series: regie_outbox_oldest_seconds, values: 0x4 0+60x10 0x4}
    alert_rule_test:
      - {alertname: RegieDatabaseAway, eval_time: 1m}
      - alertname: RegieDatabaseAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A gateway cannot reach the database.}
      - {alertname: RegieOutboxStuck, eval_time: 14m}
      - {alertname: RegieOutboxStuck, eval_time: 15m}
      - {alertname: RegieDatabaseAway, eval_time: 15m}

  - name: a deep outbox that moves, and then a shallow one that does not
    interval: 1m
    input_series:
      - {series: regie_database_up, values: 1x10}
      - {series: regie_outbox_depth, values: 5000x5 1x4}
      - {series: regie_outbox_oldest_seconds, values: 2x5 60+60x4}
    alert_rule_test:
      - {alertname: RegieOutboxStuck, eval_time: 5m}
      - alertname: RegieOutboxStuck
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The database answers, yet a change has waited 4m 0s to be archived."}

  - name: a first loss counts, and so does a smaller one after a long outage, but not an outage alone or a new gateway
    interval: 1m
    input_series:
      - series: 'regie_runs_total{agent="a", status="failed", reason="data_lost", instance="old"}'
        values: _x5 3x24 stale _x29 3x9 stale
      - series: 'regie_runs_total{agent="a", status="failed", reason="data_lost", instance="new"}'
        values: _x65 3x14 stale _x29 2x30
      - {series: 'regie_runs_total{agent="b", status="failed", reason="internal"}', values: 0+1x140}
    alert_rule_test:
      - {alertname: RegieDataLost, eval_time: 4m}
      - alertname: RegieDataLost
        eval_time: 5m
        exp_alerts: &lost
          - exp_labels: {severity: critical, agent: a}
            exp_annotations: {summary: Redis has lost runs of a.}
      - {alertname: RegieDataLost, eval_time: 25m}
      - {alertname: RegieDataLost, eval_time: 62m}
      - {alertname: RegieDataLost, eval_time: 75m}
      - {alertname: RegieDataLost, eval_time: 112m, exp_alerts: *lost}
      - {alertname: RegieDataLost, eval_time: 130m}

  - name: queues
    interval: 1m
    input_series:
      - {series: 'regie_queue_depth{agent="orphan"}', values: 3x10}
      - {series: 'regie_queue_workers{agent="orphan"}', values: 0x10}
      - {series: 'regie_queue_depth{agent="retired"}', values: 0x10}
      - {series: 'regie_queue_workers{agent="retired"}', values: 0x10}
      - {series: 'regie_queue_depth{agent="busy"}', values: 9x10}
      - {series: 'regie_queue_workers{agent="busy"}', values: 2x10}
      - {series: 'regie_queue_oldest_wait_seconds{agent="busy", instance="a"}', values: 45x10}
      - {series: 'regie_queue_oldest_wait_seconds{agent="busy", instance="b"}', values: 45x10}
      - {series: 'regie_queue_paused{agent="busy"}', values: 0x10}
      - {series: 'regie_queue_oldest_wait_seconds{agent="paused"}', values: 900x10}
      - {series: 'regie_queue_paused{agent="paused"}', values: 1x10}
      - {series: 'regie_queue_oldest_wait_seconds{agent="burst"}', values: 0 60 60 0x7}
    alert_rule_test:
      - alertname: RegieNoWorker
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, agent: orphan}
            exp_annotations: {summary: "Runs wait for orphan, and no worker serves it."}
      - {alertname: RegieQueueBacklog, eval_time: 2m}
      - alertname: RegieQueueBacklog
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, agent: busy}
            exp_annotations: {summary: A run of busy has waited 45s for a worker.}

  - name: failures count once, however many gateways report them
    interval: 1m
    input_series:
      - {series: 'regie_runs_total{agent="sick", status="failed", reason="internal"}', values: 0+1x20}
      - {series: 'regie_runs_total{agent="sick", status="completed", reason="end_turn"}', values: 0+3x20}
      - {series: 'regie_runs_total{agent="large", status="failed", reason="refusal"}', values: 0+1x20}
      - {series: 'regie_runs_total{agent="large", status="completed", reason="end_turn"}', values: 0+99x20}
      - {series: 'regie_runs_total{agent="quiet", status="failed", reason="internal", instance="a"}', values: 0+0.3x20}
      - {series: 'regie_runs_total{agent="quiet", status="failed", reason="internal", instance="b"}', values: 0+0.3x20}
    alert_rule_test:
      - alertname: RegieRunsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, agent: sick}
            exp_annotations: {summary: 25% of the runs of sick fail.}

  - name: the first refusal of the account counts, and an old one does not
    interval: 1m
    input_series:
      - {series: 'regie_processes{role="worker"}', values: 1x50}
      - {series: 'regie_runs_total{agent="a", status="failed", reason="model_auth"}', values: 7x40 8x10}
      - {series: 'regie_runs_total{agent="a", status="failed", reason="model_billing"}', values: _x15 1x35}
    alert_rule_test:
      - {alertname: RegieModelAccountRefused, eval_time: 5m}
      - alertname: RegieModelAccountRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, reason: model_billing}
            exp_annotations: {summary: Runs fail with model_billing.}
      - {alertname: RegieModelAccountRefused, eval_time: 30m}
      - alertname: RegieModelAccountRefused
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: critical, reason: model_auth}
            exp_annotations: {summary: Runs fail with model_auth.}

  - name: processes, money and memory are well for five minutes, and then not
    interval: 1m
    input_series:
      - {series: 'regie_takeovers_total{agent="a"}', values: 4x5 6x10}
      - {series: 'regie_event_loop_lag_seconds{role="worker"}', values: 0.01x5 2x10}
      - {series: 'regie_event_loop_lag_seconds{role="gateway"}', values: 0.01x9 3 0.01x5}
      - {series: regie_spent_today_usd, values: 50x5 90x10}
      - {series: regie_daily_budget_usd, values: 100x16}
      - {series: regie_redis_memory_used_ratio, values: 0.5x5 0.8x10}
    alert_rule_test:
      - {alertname: RegieWorkerDied, eval_time: 5m}
      - {alertname: RegieBudgetNearlySpent, eval_time: 5m}
      - {alertname: RegieRedisNearlyFull, eval_time: 10m}
      - alertname: RegieWorkerDied
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, agent: a}
            exp_annotations: {summary: A worker died or froze while it held runs of a.}
      - alertname: RegieEventLoopBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, role: worker}
            exp_annotations: {summary: A worker stalls for 2s at a time.}
      - alertname: RegieBudgetNearlySpent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 90% of today's budget is spent.}
      - alertname: RegieRedisNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Redis uses 80% of its memory limit.}
