# promtool test rules alerts.test.yml
# Each alert is seen both firing and quiet. Series have one value a minute.
rule_files: [alerts.yml]

tests:
  - name: one replica is lost at minute 5, and the other at minute 10
    interval: 1m
    input_series:
      - {series: 'up{job="jagtree", instance="a"}', values: 1x4 0x10}
      - {series: 'up{job="jagtree", instance="b"}', values: 1x9 0x5}
      - {series: 'up{job="other", instance="c"}', values: 0x15}
      - {series: 'jagtree_ready{job="jagtree", instance="a"}', values: 1x4 stale}
      - {series: 'jagtree_ready{job="jagtree", instance="b"}', values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: JagtreeReplicaDown}
      - eval_time: 7m
        alertname: JagtreeReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: jagtree, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}
      - {eval_time: 9m, alertname: JagtreeUnavailable}
      - eval_time: 11m
        alertname: JagtreeUnavailable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica is serving.}

  - name: pods are found by annotation, in one job with other programs; the replica is lost at minute 5
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", instance="a", pod="jagtree-x"}', values: 1x4 0x5}
      - {series: 'jagtree_ready{job="kubernetes-pods", instance="a", pod="jagtree-x"}', values: 1x4 stale}
      - {series: 'up{job="kubernetes-pods", instance="c", pod="other"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: JagtreeUnavailable}
      - {eval_time: 4m, alertname: JagtreeReplicaDown}
      - eval_time: 7m
        alertname: JagtreeUnavailable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica is serving.}
      - eval_time: 7m
        alertname: JagtreeReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: kubernetes-pods, instance: a, pod: jagtree-x}
            exp_annotations: {summary: a does not answer scrapes.}

  - name: a replica in the job named jagtree never answers
    interval: 1m
    input_series:
      - {series: 'up{job="jagtree", instance="a"}', values: 0x2}
    alert_rule_test:
      - eval_time: 2m
        alertname: JagtreeReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: jagtree, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}

  - name: one replica warms up, and the other never does
    interval: 1m
    input_series:
      - {series: 'jagtree_ready{job="jagtree", instance="a"}', values: 0x2 1x10}
      - {series: 'jagtree_ready{job="jagtree", instance="b"}', values: 0x12}
    alert_rule_test:
      - {eval_time: 9m, alertname: JagtreeReplicaNotReady}
      - eval_time: 10m
        alertname: JagtreeReplicaNotReady
        exp_alerts:
          - exp_labels: {severity: warning, job: jagtree, instance: b}
            exp_annotations: {summary: b runs but does not serve; its log says why.}

  - name: an upgrade restarts a replica once, and a crash loop often
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="jagtree", instance="a"}', values: 1 1 2 2 3 3 4}
      - {series: 'jagtree_ready{job="jagtree", instance="a"}', values: 0x6}
      - {series: 'process_start_time_seconds{job="other", instance="c"}', values: 1+1x6}
    alert_rule_test:
      - {eval_time: 3m, alertname: JagtreeRestarting}
      - eval_time: 6m
        alertname: JagtreeRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: jagtree, instance: a}
            exp_annotations: {summary: a keeps restarting; check its memory limit and its GPU.}

  - name: a worker dies at minute 5
    interval: 1m
    input_series:
      - {series: 'jagtree_worker_restarts_total{job="jagtree", instance="a"}', values: 0x4 1x20}
    alert_rule_test:
      - eval_time: 5m
        alertname: JagtreeWorkersDying
        exp_alerts:
          - exp_labels: {severity: warning, job: jagtree, instance: a}
            exp_annotations: {summary: a has replaced a worker; check its memory limit.}
      - {eval_time: 21m, alertname: JagtreeWorkersDying}

  - name: the first fault ever is at minute 5, and the second at minute 21
    interval: 1m
    input_series:
      - series: 'jagtree_calls_total{job="jagtree", instance="a", method="Run", status="INTERNAL"}'
        values: 0x4 1x15 2x5
      - series: 'jagtree_calls_total{job="jagtree", instance="a", method="Run", status="NOT_FOUND"}'
        values: 0+60x25
    alert_rule_test:
      - {eval_time: 4m, alertname: JagtreeFaults}
      - eval_time: 5m
        alertname: JagtreeFaults
        exp_alerts: &fault
          - exp_labels: {severity: warning, instance: a, method: Run}
            exp_annotations: {summary: Run met a fault on a; its log has the trace.}
      - {eval_time: 18m, alertname: JagtreeFaults}
      - {eval_time: 21m, alertname: JagtreeFaults, exp_alerts: *fault}

  - name: refusals rise from 1% to 10% at minute 15
    interval: 1m
    input_series:
      - {series: 'jagtree_calls_total{job="jagtree", status="OK"}', values: 0+900x30}
      - series: 'jagtree_calls_total{job="jagtree", status="RESOURCE_EXHAUSTED"}'
        values: 0+9x14 226+100x15
    alert_rule_test:
      - {eval_time: 14m, alertname: JagtreeRefusingCalls}
      - eval_time: 30m
        alertname: JagtreeRefusingCalls
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 10% of calls are refused; add replicas or raise limits.}

  - name: a token is mistyped once, and from minute 20 a client is left with an old one
    interval: 1m
    input_series:
      - series: 'jagtree_calls_total{job="jagtree", instance="a", status="UNAUTHENTICATED"}'
        values: 0 1x18 2+1x15
    alert_rule_test:
      - {eval_time: 12m, alertname: JagtreeRejectingTokens}
      - eval_time: 31m
        alertname: JagtreeRejectingTokens
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A client keeps calling a with a wrong token, or none."}

  - name: 5% of Sample calls are slow, and 0.5% of Cross calls
    interval: 1m
    input_series:
      - series: 'jagtree_call_seconds_bucket{job="jagtree", method="Sample", phase="total", le="0.25"}'
        values: 0+950x15
      - series: 'jagtree_call_seconds_bucket{job="jagtree", method="Sample", phase="total", le="1.0"}'
        values: 0+1000x15
      - series: 'jagtree_call_seconds_bucket{job="jagtree", method="Sample", phase="total", le="+Inf"}'
        values: 0+1000x15
      - series: 'jagtree_call_seconds_bucket{job="jagtree", method="Cross", phase="total", le="0.25"}'
        values: 0+995x15
      - series: 'jagtree_call_seconds_bucket{job="jagtree", method="Cross", phase="total", le="1.0"}'
        values: 0+1000x15
      - series: 'jagtree_call_seconds_bucket{job="jagtree", method="Cross", phase="total", le="+Inf"}'
        values: 0+1000x15
    alert_rule_test:
      - {eval_time: 9m, alertname: JagtreeSlowCalls}
      - eval_time: 15m
        alertname: JagtreeSlowCalls
        exp_alerts:
          - exp_labels: {severity: warning, method: Sample}
            exp_annotations: {summary: More than 1% of Sample calls take over 250 ms.}

  - name: damaged versions are published at minutes 5 and 46
    interval: 1m
    input_series:
      - series: 'jagtree_tree_load_failures_total{job="jagtree", instance="a", tree="shop"}'
        values: _x5 1x40 2x5
    alert_rule_test:
      - eval_time: 5m
        alertname: JagtreeTreeLoadFailing
        exp_alerts: &damaged
          - exp_labels: {severity: warning, job: jagtree, instance: a, tree: shop}
            exp_annotations: {summary: a could not load shop; publish again or roll back.}
      - {eval_time: 40m, alertname: JagtreeTreeLoadFailing}
      - {eval_time: 46m, alertname: JagtreeTreeLoadFailing, exp_alerts: *damaged}

  - name: two trees change at minute 5, and one replica misses one of the changes
    interval: 1m
    input_series:
      - {series: 'jagtree_tree_version{job="jagtree", instance="a", tree="ads", version="1"}', values: 1x4 stale}
      - {series: 'jagtree_tree_version{job="jagtree", instance="a", tree="ads", version="2"}', values: _x5 1x15}
      - {series: 'jagtree_tree_version{job="jagtree", instance="b", tree="ads", version="1"}', values: 1x5 stale}
      - {series: 'jagtree_tree_version{job="jagtree", instance="b", tree="ads", version="2"}', values: _x6 1x15}
      - {series: 'jagtree_tree_version{job="jagtree", instance="a", tree="shop", version="1"}', values: 1x4 stale}
      - {series: 'jagtree_tree_version{job="jagtree", instance="a", tree="shop", version="2"}', values: _x5 1x15}
      - {series: 'jagtree_tree_version{job="jagtree", instance="b", tree="shop", version="1"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: JagtreeReplicasDisagree}
      - eval_time: 15m
        alertname: JagtreeReplicasDisagree
        exp_alerts:
          - exp_labels: {severity: warning, tree: shop}
            exp_annotations: {summary: Replicas serve different versions of shop; check the shared volume.}

  - name: one replica loads a large tree, and the other's store hangs
    interval: 1m
    input_series:
      - {series: 'jagtree_store_lag_seconds{job="jagtree", instance="a"}', values: 0 60 120 0x5}
      - {series: 'jagtree_store_lag_seconds{job="jagtree", instance="b"}', values: 0+60x8}
    alert_rule_test:
      - {eval_time: 4m, alertname: JagtreeStoreHung}
      - eval_time: 6m
        alertname: JagtreeStoreHung
        exp_alerts:
          - exp_labels: {severity: warning, job: jagtree, instance: b}
            exp_annotations: {summary: b is stuck reading its store.}
