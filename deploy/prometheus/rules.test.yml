# promtool test rules rules.test.yml. tests/test_drift.py tries the alerts on traffic.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: the reject rate is given over the promise
    interval: 1m
    input_series:
      - {series: 'oodgate_predictions_total{job="a",decision="accept"}', values: 0+950000x30}
      - {series: 'oodgate_predictions_total{job="a",decision="reject"}', values: 0+50000x30}
      - {series: 'oodgate_false_alarm_rate_ceiling{job="a"}', values: 0.052x30}
      - {series: 'oodgate_promised_false_alarm_rate{job="a"}', values: 0.05x30}
      - {series: 'oodgate_ready{job="a"}', values: 1x30}
    promql_expr_test:
      - expr: round(100 * oodgate:reject_rate:over_promise{window="10m"})
        eval_time: 30m
        exp_samples: [{labels: '{job="a", window="10m"}', value: 100}]

  - name: each operational alert fires for its own fault alone
    interval: 1m
    input_series:
      - {series: 'oodgate_predictions_total{job="failing",decision="accept"}', values: 0+100x30}
      - {series: 'oodgate_errors_total{job="failing",code="deadline_exceeded"}', values: 0+5x30}
      - {series: 'oodgate_predictions_total{job="bad-callers",decision="accept"}', values: 0+100x30}
      - {series: 'oodgate_errors_total{job="bad-callers",code="corrupt_image"}', values: 0+50x30}
      - {series: 'oodgate_predictions_total{job="shedding",decision="accept"}', values: 0+100x30}
      - {series: 'oodgate_shed_total{job="shedding",reason="wait"}', values: 0+5x30}
      - {series: 'oodgate_queue_pressure{job="pressed"}', values: 0.9x30}
      - {series: 'oodgate_queue_pressure{job="calm"}', values: 0.2x30}
      - {series: 'oodgate_bundle_info{job="split",instance="1",bundle="a"}', values: 1x30}
      - {series: 'oodgate_bundle_info{job="split",instance="2",bundle="b"}', values: 1x30}
      - {series: 'oodgate_bundle_info{job="agreed",instance="1",bundle="a"}', values: 1x30}
      - {series: 'oodgate_bundle_info{job="agreed",instance="2",bundle="a"}', values: 1x30}
      - {series: 'oodgate_ready{job="unready",instance="1"}', values: 0x30}
      - {series: 'oodgate_ready{job="started",instance="1"}', values: 0x5 1x24}
      - {series: 'up{job="oodgate",instance="2"}', values: 0x30}
      - {series: 'oodgate_restarts_total{job="crashing",process="engine"}', values: 0+1x30}
      - {series: 'oodgate_restarts_total{job="crashed-once",process="engine"}', values: 0x10 1x19}
      - {series: 'oodgate_start_time_seconds{job="dying"}', values: 0x4 _ 360x4 _ 720x4 _ 1080x4 _ 1440x4}
      - {series: 'oodgate_start_time_seconds{job="restarted-once"}', values: 0x10 _ 720x18}
      - {series: 'oodgate_ready{job="vanished",instance="1"}', values: 1x10 stale}
      - {series: 'oodgate_ready{job="rolled",instance="1"}', values: 1x10 stale}
      - {series: 'oodgate_ready{job="rolled",instance="2"}', values: _x8 0 1x21}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="OodgateErrors", job="failing"}', value: 1}
          - {labels: '{alertname="OodgateSaturated", job="shedding"}', value: 1}
          - {labels: '{alertname="OodgateSaturated", job="pressed"}', value: 1}
          - {labels: '{alertname="OodgateBundlesDisagree", job="split"}', value: 1}
          - {labels: '{alertname="OodgateReplicaDown", job="unready"}', value: 1}
          - {labels: '{alertname="OodgateReplicaDown", job="oodgate"}', value: 1}
          - {labels: '{alertname="OodgateRestarting", job="crashing"}', value: 1}
          - {labels: '{alertname="OodgateRestarting", job="dying"}', value: 1}
          - {labels: '{alertname="OodgateNotServing", job="vanished"}', value: 1}

  - name: a service that Prometheus has never found alerts too
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="OodgateNotServing"}', value: 1}]
