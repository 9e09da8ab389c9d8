# A Prometheus rule file. It lives here because a chart can read only its own folder.
groups:
  - name: sublet
    rules:
      - alert: SubletServiceMissing
        expr: (count(count by (service) (sublet_leader)) or vector(0)) < 9
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value }} of Sublet's 9 services are being scraped.
      - alert: SubletNoLeader
        expr: max by (service, shard) (sublet_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nobody leads shard {{ $labels.shard }} of the {{ $labels.service }}. Its log says why.
      - alert: SubletInputStale
        expr: max by (service) (sublet_staleness_seconds) > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.service }} has paused, because an upstream service or Kafka is down.
      - alert: SubletWebhookUnreachable
        expr: max(sublet_pools_without_webhook) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server does not reach the webhook, which {{ $value }} pools rely on to gate their pods.
      - alert: SubletTransactionOpen
        expr: max by (topic, partition) (sublet_open_transaction_seconds) > 30
        labels: {severity: warning}
        annotations:
          summary: An open transaction hides the events in partition {{ $labels.partition }} of {{ $labels.topic }}.
      - alert: SubletFallingBehind
        expr: max by (service) (sublet_lag) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} is {{ $value }} records behind.
      - alert: SubletTenantLagging
        expr: max by (grid, tenant, reason) (sublet_tenant_lag_seconds > 30 or sublet_tenant_lag_seconds{reason="TopicFault"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The events of tenant {{ $labels.tenant }} are not being applied in time ({{ $labels.reason }}).
      - alert: SubletSourceFailing
        expr: max by (tenant, pool) (sublet_source_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A source of pool {{ $labels.tenant }}/{{ $labels.pool }} cannot be read, so the pool holds still.
      - alert: SubletPromiseOverdue
        expr: max by (grid, tenant) (sublet_promise_overdue_seconds) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Tenant {{ $labels.tenant }} has waited too long for its reserved resources. Its status says why.
      - alert: SubletReclaimOverdue
        expr: max by (grid) (sublet_reclaim_overdue_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A worker in grid {{ $labels.grid }} still holds resources that were reclaimed.
      - alert: SubletPoolBlocked
        expr: max by (tenant, pool, reason) (sublet_standing{reason=~"NoTarget|NoNode|TooLarge|NoVictims"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.tenant }}/{{ $labels.pool }} cannot grow: {{ $labels.reason }}."
      - alert: SubletLosingWork
        expr: >-
          sum by (tenant) (rate(sublet_lost_work_seconds_total[1h]))
          > 0.2 * sum by (tenant) (avg_over_time(sublet_tasks_running[1h]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tenant {{ $labels.tenant }} loses over a fifth of its work to evictions.
      - alert: SubletLedgerNearlyFull
        expr: max by (shard) (sublet_ledger_fullness) > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} of the ledger is nearly out of memory for tasks, and will refuse some.
      - alert: SubletTenantNearlyFull
        expr: max by (tenant) (sublet_tasks_bytes{state="open"}) > 0.8 * max by (tenant) (sublet_tasks_bytes_limit)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The open tasks of Tenant {{ $labels.tenant }} are near its maxOpenBytes.
      - alert: SubletDeadLetters
        expr: sum(increase(sublet_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A producer writes records that are not events. The dead-letter topic says why.
      - alert: SubletNodesStayHot
        expr: max by (grid) (sublet_nodes_hot) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Grid {{ $labels.grid }} has had a hot node for half an hour.
      - alert: SubletNodesNotWarm
        expr: max by (headroom) (sublet_nodes_warm) < max by (headroom) (sublet_nodes_warm_wanted)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Headroom {{ $labels.headroom }} has too few warm nodes.
