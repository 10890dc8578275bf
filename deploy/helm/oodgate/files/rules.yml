# docs/monitoring.md explains the statistics and has a runbook for each alert.
groups:
  - name: oodgate
    rules:
      # The short window is for busy services and sudden shifts, the long one for quiet services and slow drift.
      - record: oodgate:verdicts:increase
        expr: sum by (namespace, job, decision) (increase(oodgate_predictions_total[10m]))
        labels: {window: 10m}
      - record: oodgate:verdicts:increase
        expr: sum by (namespace, job, decision) (increase(oodgate_predictions_total[3h]))
        labels: {window: 3h}
      - record: oodgate:traffic:increase
        expr: sum without (decision) (oodgate:verdicts:increase) > 0
      - record: oodgate:rejections:increase
        expr: sum without (decision) (oodgate:verdicts:increase{decision="reject"})
      - record: oodgate:reject_rate
        expr: oodgate:rejections:increase / oodgate:traffic:increase
      - record: oodgate:promised_rate
        expr: max by (namespace, job) (oodgate_promised_false_alarm_rate)
      - record: oodgate:reject_rate:over_promise
        expr: oodgate:reject_rate / ignoring (window) group_left oodgate:promised_rate
      # What the luck of the calibration draw could explain, and never less than was promised.
      - record: oodgate:false_alarm_ceiling
        expr: max by (namespace, job) ({__name__=~"oodgate_false_alarm_rate_ceiling|oodgate_promised_false_alarm_rate"})
      # What the luck of the traffic cannot explain: Wilson's lower bound, at three standard errors.
      - record: oodgate:reject_rate:lower_bound
        expr: >-
          (oodgate:rejections:increase + 4.5 - 3 * sqrt(oodgate:rejections:increase * (1 - oodgate:reject_rate) + 2.25))
          / (oodgate:traffic:increase + 9)
      # The share of OOD traffic if the detector caught all of it. It misses some, so the truth is higher.
      - record: oodgate:ood_share:lower_bound
        expr: >-
          clamp_min(
            (oodgate:reject_rate:lower_bound - ignoring (window) group_left oodgate:false_alarm_ceiling)
            / ignoring (window) group_left () (1 - oodgate:false_alarm_ceiling),
          0)

      - alert: OodgateOutOfDistributionTraffic
        expr: max without (window) (oodgate:ood_share:lower_bound > 0 and oodgate:rejections:increase >= 10)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: At least {{ $value | humanizePercentage }} of traffic is unlike the calibration images.
          runbook: docs/monitoring.md#oodgateoutofdistributiontraffic

      - alert: OodgateErrors
        expr: >-
          sum by (namespace, job) (rate(oodgate_errors_total{code=~"engine_unavailable|deadline_exceeded|non_finite_score"}[5m]))
          > 0.01 * sum by (namespace, job) (rate(oodgate_predictions_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: More than 1% of requests fail through no fault of the caller.
          runbook: docs/monitoring.md#oodgateerrors

      - alert: OodgateSaturated
        expr: >-
          sum by (namespace, job) (rate(oodgate_shed_total[5m]))
          > 0.01 * sum by (namespace, job) (rate(oodgate_predictions_total[5m]))
          or avg by (namespace, job) (avg_over_time(oodgate_queue_pressure[5m])) > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replicas are shedding requests, or are about to.
          runbook: docs/monitoring.md#oodgatesaturated

      - alert: OodgateBundlesDisagree
        expr: count by (namespace, job) (count by (namespace, job, bundle) (oodgate_bundle_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The replicas serve {{ $value }} different bundles.
          runbook: docs/monitoring.md#oodgatebundlesdisagree

      - alert: OodgateReplicaDown
        expr: oodgate_ready == 0 or up{job=~".*oodgate.*"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not serving."
          runbook: docs/monitoring.md#oodgatereplicadown

      # A target that has vanished has no series to compare. So each service is looked for where it was a day before.
      - alert: OodgateNotServing
        expr: >-
          (
            max by (namespace, job) (max_over_time(oodgate_ready[1d])) == 1
            unless max by (namespace, job) (oodgate_ready) == 1
          ) or absent(oodgate_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is serving, or Prometheus can find none.
          runbook: docs/monitoring.md#oodgatenotserving

      # A container that dies takes its counters with it, but comes back with a new start time.
      - alert: OodgateRestarting
        expr: >-
          sum without (process) (increase(oodgate_restarts_total[30m])) >= 3
          or changes(oodgate_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting, or losing processes."
          runbook: docs/monitoring.md#oodgaterestarting
