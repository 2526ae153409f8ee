# For a Prometheus that scrapes each daemon's --metrics_listen under the job name "uopd".
groups:
  - name: uopd
    rules:
      - alert: UopdDown
        expr: up{job="uopd"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: UopdSharedCacheDisconnected
        # The errors tell a daemon that has lost its tier from one that was given none.
        expr: uopd_shared_cache_connected == 0 and uopd_shared_cache_errors_total > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost the shared tier, and compiles what its peers have."
      - alert: UopdSharedEntriesRejected
        expr: increase(uopd_shared_cache_rejected_entries_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The shared tier holds entries that are damaged or signed with another secret."
      - alert: UopdCacheDamaged
        expr: >-
          increase(uopd_cache_damaged_entries_total[1h]) > 0
          or uopd_cache_databases_set_aside_total > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found damage in its cache. Check its disk."
      - alert: UopdCacheWritesFailing
        expr: increase(uopd_cache_write_errors_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can't write to its cache. Its disk may be full."
      - alert: UopdCompilerCrashing
        expr: increase(uopd_compiler_crashes_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A compile crashed on {{ $labels.instance }}. Its log has the request's id."
      - alert: UopdCompileQueueFull
        expr: rate(uopd_queue_refusals_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps turning compiles away. Add CPUs or daemons."
      - alert: UopdWorkersGone
        expr: uopd_workers == 0 and max_over_time(uopd_workers[1d]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no workers left."
