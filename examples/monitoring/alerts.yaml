# Prometheus alert rules. A 429 is Weir working as meant, so none of these is about limits refusing.
groups:
  - name: weir
    rules:
      - alert: WeirUpstreamDown
        expr: max by (upstream) (weir_target_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: 'No target of {{ $labels.upstream }} is up.' }

      - alert: WeirShedding
        expr: |
          sum by (route) (rate(weir_requests_total{decision="shed"}[5m]))
            / sum by (route) (rate(weir_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          { summary: 'The upstream has no room for {{ $value | humanizePercentage }} of {{ $labels.route }}.' }

      - alert: WeirUpstreamFailing
        expr: |
          sum by (route) (rate(weir_problems_total{code=~"upstream_(failed|timeout|unreachable)"}[5m]))
            / sum by (route) (rate(weir_requests_total[5m])) > 0.02
        for: 5m
        labels: { severity: warning }
        annotations: { summary: '{{ $value | humanizePercentage }} of {{ $labels.route }} gets no valid reply.' }

      - alert: WeirRedisUnavailable
        expr: weir_redis_up == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.instance }} is not sharing its limits.' }

      - alert: WeirConfigNotLoaded
        expr: weir_config_ok == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.instance }} is running an old config, as the newest cannot be loaded.' }

      - alert: WeirQuotasNotSaved
        expr: weir_quotas_saved == 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.instance }} cannot write to state_dir.' }

      - alert: WeirKeyTableFull
        expr: increase(weir_limit_overflows_total[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.limit }} has reached max_keys.' }

      - alert: WeirLogLinesDropped
        expr: increase(weir_log_lines_dropped_total[10m]) > 0
        labels: { severity: info }
        annotations: { summary: 'The log of {{ $labels.instance }} is not keeping up.' }

      - alert: WeirRedisEvicts
        expr: weir_redis_evicts == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: 'Redis would drop counters when full; set maxmemory-policy noeviction.' }
