# For `promtool test rules`. Each rule has a series that must fire it, and some that must not.
rule_files: [../../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'cuwake_gpu_communication_ratio{job="late",host="a",rank="0"}', values: 0.4x120 }
      - { series: 'cuwake_gpu_communication_ratio{job="late",host="a",rank="1"}', values: 0.05x120 }
      - { series: 'cuwake_gpu_communication_ratio{job="even",host="b",rank="0"}', values: 0.02x120 }
      - { series: 'cuwake_gpu_communication_ratio{job="even",host="b",rank="1"}', values: 0.08x120 }
      - { series: 'cuwake_gpu_memory_used_bytes{host="a",rank="0"}', values: 1000+5x120 }
      - { series: 'cuwake_gpu_memory_used_bytes{host="a",rank="1"}', values: 10+500x8 4010x112 }
      - { series: 'cuwake_gpu_memory_used_bytes{host="a",rank="2"}', values: 1000x70 2000x50 }
      - { series: 'cuwake_lost_records_total{host="a",rank="0"}', values: 0x115 7x5 }
      - { series: 'cuwake_lost_records_total{host="a",rank="1"}', values: 0x5 7x115 }
    alert_rule_test:
      - eval_time: 2h
        alertname: CuwakeStraggler
        exp_alerts:
          - exp_labels: { job: late, host: a, rank: 1, severity: warning }
            exp_annotations: { summary: The other ranks wait for rank 1 on a. Run cuwake ranks. }
      - eval_time: 2h
        alertname: CuwakeMemoryGrowing
        exp_alerts:
          - exp_labels: { host: a, rank: 0, severity: warning }
            exp_annotations: { summary: The GPU memory of rank 0 on a keeps growing. Run cuwake report. }
      - eval_time: 2h
        alertname: CuwakeRecordsLost
        exp_alerts:
          - exp_labels: { host: a, rank: 0, severity: info }
            exp_annotations: { summary: The log of rank 0 on a is losing records. Run cuwake info. }
