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

      # Signs of changed traffic, for the bundles in service: for each source, and with no source for all together.
      - record: oodgate:requests:by_source
        expr: >-
          sum by (namespace, job, bundle, source) (increase(oodgate_source_predictions_total[10m]))
          and on (namespace, job, bundle) oodgate_bundle_info
        labels: {window: 10m}
      - record: oodgate:requests:by_source
        expr: >-
          sum by (namespace, job, bundle, source) (increase(oodgate_source_predictions_total[3h]))
          and on (namespace, job, bundle) oodgate_bundle_info
        labels: {window: 3h}
      - record: oodgate:requests:by_source
        expr: >-
          sum by (namespace, job, bundle, source) (increase(oodgate_source_predictions_total[7d]))
          and on (namespace, job, bundle) oodgate_bundle_info
        labels: {window: 7d}
      - record: oodgate:signs:by_source
        expr: >-
          sum by (namespace, job, bundle, source, sign) (increase(oodgate_signs_total[10m]))
          and on (namespace, job, bundle) oodgate_bundle_info
        labels: {window: 10m}
      - record: oodgate:signs:by_source
        expr: >-
          sum by (namespace, job, bundle, source, sign) (increase(oodgate_signs_total[3h]))
          and on (namespace, job, bundle) oodgate_bundle_info
        labels: {window: 3h}
      - record: oodgate:signs:by_source
        expr: >-
          sum by (namespace, job, bundle, source, sign) (increase(oodgate_signs_total[7d]))
          and on (namespace, job, bundle) oodgate_bundle_info
        labels: {window: 7d}
      - record: oodgate:requests
        expr: (oodgate:requests:by_source{source!=""} or sum without (source) (oodgate:requests:by_source)) > 0
      - record: oodgate:signs
        expr: oodgate:signs:by_source{source!=""} or sum without (source) (oodgate:signs:by_source)
      - record: oodgate:sign_share
        expr: clamp_max(oodgate:signs / ignoring (sign) group_left oodgate:requests, 1)
      - record: oodgate:sign_expected_share
        expr: max by (namespace, job, bundle, sign) (oodgate_sign_expected_share)
      # The luck of the traffic, and that of the calibration draw. The first is raised to pay for looking all the time:
      # at a week's many short windows, and at the long one as it fills, which is keenest at 1,000 requests.
      - record: oodgate:sign_variance
        expr: >-
          ((1 + 0.8 * abs(ln(oodgate:requests{window="7d"} / 1000))) / oodgate:requests or 5 / oodgate:requests)
          + ignoring (sign) group_right 0 * oodgate:signs
          + ignoring (source, window) group_left 1 / max by (namespace, job, bundle, sign) (oodgate_sign_images)
      # The share of traffic that shows a sign and should not, 3.5 deviations down. Under ten signs count for nothing.
      - record: oodgate:sign_excess:lower_bound
        expr: >-
          (oodgate:signs >= bool 10) * clamp_min(
            (
              sin(clamp_min(asin(sqrt(oodgate:sign_share)) - 3.5 * sqrt(oodgate:sign_variance) / 2, 0)) ^ 2
              - ignoring (source, window) group_left oodgate:sign_expected_share
            ) / ignoring (source, window) group_left () (1 - oodgate:sign_expected_share > 0),
          0)
      # The share of OOD traffic if all of it showed the sign. Some does not, so the truth is higher.
      - record: oodgate:ood_share:lower_bound
        expr: max without (bundle, sign) (oodgate:sign_excess:lower_bound{sign!="not_confident"})

      - alert: OodgateOutOfDistributionTraffic
        expr: max without (window) (oodgate:ood_share:lower_bound) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            At least {{ $value | humanizePercentage }} of traffic{{ with $labels.source }} from {{ printf "%q" . }}{{ end }}
            is unlike the calibration images.
          runbook: docs/monitoring.md#oodgateoutofdistributiontraffic

      - alert: OodgateFewerConfidentAnswers
        expr: max without (bundle, sign, window) (oodgate:sign_excess:lower_bound{sign="not_confident"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            Fewer answers{{ with $labels.source }} to {{ printf "%q" . }}{{ end }} are confident than chance explains,
            so the promise on errors is in doubt.
          runbook: docs/monitoring.md#oodgatefewerconfidentanswers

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
