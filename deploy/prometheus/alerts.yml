# Service discovery names jobs as it likes, and one job may hold other programs too. So a replica is
# any target that exports `jagtree_ready`.
groups:
  - name: jagtree-availability
    rules:
      - alert: JagtreeUnavailable
        expr: absent(jagtree_ready > 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is serving.

      - alert: JagtreeReplicaDown
        # A target that has never answered is only known by the name of its job.
        expr: (up == 0 and last_over_time(jagtree_ready[1d])) or up{job="jagtree"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: JagtreeReplicaNotReady
        expr: jagtree_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs but does not serve; its log says why."

      - alert: JagtreeRestarting
        expr: changes(process_start_time_seconds[15m]) >= 3 and last_over_time(jagtree_ready[15m])
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting; check its memory limit and its GPU."

      - alert: JagtreeWorkersDying
        expr: increase(jagtree_worker_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has replaced a worker; check its memory limit."

  - name: jagtree-calls
    rules:
      - alert: JagtreeFaults
        expr: sum by (instance, method) (increase(jagtree_calls_total{status="INTERNAL"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} met a fault on {{ $labels.instance }}; its log has the trace."

      - alert: JagtreeRefusingCalls
        expr: |
          sum(rate(jagtree_calls_total{status="RESOURCE_EXHAUSTED"}[5m]))
            / sum(rate(jagtree_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are refused; add replicas or raise limits."

      - alert: JagtreeRejectingTokens
        expr: sum by (instance) (rate(jagtree_calls_total{status="UNAUTHENTICATED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A client keeps calling {{ $labels.instance }} with a wrong token, or none."

      - alert: JagtreeSlowCalls
        expr: |
          histogram_quantile(0.99, sum by (method, le) (
            rate(jagtree_call_seconds_bucket{phase="total"}[5m])
          )) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of {{ $labels.method }} calls take over 250 ms."

  - name: jagtree-trees
    rules:
      # A tree's counter may first appear at 1, which `increase` cannot see: hence the `or`.
      - alert: JagtreeTreeLoadFailing
        expr: |
          increase(jagtree_tree_load_failures_total[30m]) > 0
          or jagtree_tree_load_failures_total > 0
            unless jagtree_tree_load_failures_total offset 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not load {{ $labels.tree }}; publish again or roll back."

      - alert: JagtreeStoreHung
        expr: jagtree_store_lag_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is stuck reading its store."

      - alert: JagtreeReplicasDisagree
        expr: count by (tree) (count by (tree, version) (jagtree_tree_version > 0)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve different versions of {{ $labels.tree }}; check the shared volume."
