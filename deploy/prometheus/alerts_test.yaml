# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: only a daemon that had a shared tier or workers misses them
    interval: 1m
    input_series:
      - { series: 'uopd_shared_cache_connected{instance="alone"}', values: 0x20 }
      - { series: 'uopd_shared_cache_errors_total{instance="alone"}', values: 0x20 }
      - { series: 'uopd_workers{instance="alone"}', values: 0x20 }
      - { series: 'uopd_shared_cache_connected{instance="cut"}', values: 1x5 0x15 }
      - { series: 'uopd_shared_cache_errors_total{instance="cut"}', values: 0x5 1x15 }
      - { series: 'uopd_workers{instance="cut"}', values: 2x5 0x15 }
    alert_rule_test:
      - { eval_time: 8m, alertname: UopdSharedCacheDisconnected, exp_alerts: [] }
      - eval_time: 15m
        alertname: UopdSharedCacheDisconnected
        exp_alerts:
          - exp_labels: { instance: cut, severity: warning }
            exp_annotations:
              summary: cut has lost the shared tier, and compiles what its peers have.
      - eval_time: 15m
        alertname: UopdWorkersGone
        exp_alerts:
          - exp_labels: { instance: cut, severity: warning }
            exp_annotations:
              summary: cut has no workers left.
