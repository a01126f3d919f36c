# Example Prometheus rules. They aggregate a deployment's replicas by the scrape's `job` and `namespace` labels.
groups:
  - name: diptych-search
    rules:
      - alert: DiptychNotServing
        expr: max by (job, namespace, model) (diptych_version) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica has a version of {{ $labels.model }} to serve. Promote one.

      - alert: DiptychOutOfDate
        expr: min by (job, namespace, model) (diptych_up_to_date) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica of {{ $labels.model }} does not follow the promotion log. Its /ready says why.

      - alert: DiptychServerErrors
        expr: >-
          sum by (job, namespace) (rate(diptych_requests_total{status=~"5..", route!~"/health|/ready"}[10m]))
          / sum by (job, namespace) (rate(diptych_requests_total{route!~"/health|/ready|/metrics"}[10m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail with a server error.

      - alert: DiptychSlowSearches
        expr: >-
          histogram_quantile(0.95,
            sum by (job, namespace, le) (rate(diptych_request_seconds_bucket{route="/search"}[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The 95th percentile of search latency exceeds 2.5 s.

      # About 1% of normal queries are flagged. Text is excluded, because keywords are unlike whole reports.
      - alert: DiptychImageQueryDrift
        expr: >-
          sum by (job, namespace) (increase(diptych_out_of_distribution_total{direction=~"i2."}[1h]))
          / sum by (job, namespace) (increase(diptych_out_of_distribution_score_count{direction=~"i2."}[1h])) > 0.1
          and sum by (job, namespace) (increase(diptych_out_of_distribution_score_count{direction=~"i2."}[1h])) >= 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the last hour's image queries are unlike the model's data.

      # The scale of distances depends on the weights, so a retrained version can also raise this alert.
      - alert: DiptychDistanceShift
        expr: >-
          sum by (job, namespace, direction) (increase(diptych_top_distance_sum[6h]))
          / sum by (job, namespace, direction) (increase(diptych_top_distance_count[6h]))
          > 1.2 * sum by (job, namespace, direction) (increase(diptych_top_distance_sum[7d] offset 6h))
          / sum by (job, namespace, direction) (increase(diptych_top_distance_count[7d] offset 6h))
          and sum by (job, namespace, direction) (increase(diptych_top_distance_count[6h])) >= 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The first hit of {{ $labels.direction }} searches is over 20% farther than in the previous week.

      - alert: DiptychShadowFailures
        expr: >-
          sum by (job, namespace) (increase(diptych_shadow_queries_total{outcome="failed"}[1h]))
          / sum by (job, namespace) (increase(diptych_shadow_queries_total{outcome!="dropped"}[1h])) > 0.05
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The shadow version cannot answer over 5% of its queries.
