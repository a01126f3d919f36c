# promtool test rules deploy/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 5m
tests:
  - name: drift fires on two replicas' sum, but neither at the normal rate nor on few queries
    interval: 1m
    input_series:
      - {series: 'diptych_out_of_distribution_score_count{job="drifted", pod="a", direction="i2t"}', values: 0+0.5x90}
      - {series: 'diptych_out_of_distribution_score_count{job="drifted", pod="b", direction="i2i"}', values: 0+0.5x90}
      - {series: 'diptych_out_of_distribution_total{job="drifted", pod="a", direction="i2t"}', values: 0+0.2x90}
      - {series: 'diptych_out_of_distribution_score_count{job="normal", direction="i2t"}', values: 0+100x90}
      - {series: 'diptych_out_of_distribution_total{job="normal", direction="i2t"}', values: 0+1x90}
      - {series: 'diptych_out_of_distribution_score_count{job="rare", direction="i2t"}', values: 0+0.1x90}
      - {series: 'diptych_out_of_distribution_total{job="rare", direction="i2t"}', values: 0+0.1x90}
    alert_rule_test:
      - eval_time: 90m
        alertname: DiptychImageQueryDrift
        exp_alerts:
          - exp_labels: {job: drifted, severity: warning}
            exp_annotations: {summary: Over 10% of the last hour's image queries are unlike the model's data.}

  - name: a rise in the mean distance fires, and a constant mean does not
    interval: 5m
    input_series:
      - {series: 'diptych_top_distance_count{job="drifted", direction="t2i"}', values: 0+10x288}
      - {series: 'diptych_top_distance_sum{job="drifted", direction="t2i"}', values: 0+8x215 1728+12x72}
      - {series: 'diptych_top_distance_count{job="normal", direction="t2i"}', values: 0+10x288}
      - {series: 'diptych_top_distance_sum{job="normal", direction="t2i"}', values: 0+8x288}
    alert_rule_test:
      - eval_time: 24h
        alertname: DiptychDistanceShift
        exp_alerts:
          - exp_labels: {job: drifted, direction: t2i, severity: warning}
            exp_annotations: {summary: The first hit of t2i searches is over 20% farther than in the previous week.}
