# Alert rules for the metrics of `cuwake metrics`. Name this file under `rule_files` in prometheus.yml.
# The straggler rule compares the processes of one Prometheus job, so give each training job its own.
groups:
  - name: cuwake
    rules:
      - alert: CuwakeStalled
        expr: cuwake_process_state{state="stalled"} == 1
        labels:
          severity: critical
        annotations:
          summary: The GPU work of rank {{ $labels.rank }} on {{ $labels.host }} has stalled. Run cuwake pending.

      # The other ranks wait for a straggler inside their collectives, so it is the one that spends least time there.
      - alert: CuwakeStraggler
        expr: |
          quantile by (job) (0.5, avg_over_time(cuwake_gpu_communication_ratio[5m]))
            - on (job) group_right avg_over_time(cuwake_gpu_communication_ratio[5m]) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The other ranks wait for rank {{ $labels.rank }} on {{ $labels.host }}. Run cuwake ranks.

      # Memory that has grown in each of the last two half hours is past start-up.
      - alert: CuwakeMemoryGrowing
        expr: |
          min_over_time(cuwake_gpu_memory_used_bytes[30m])
            > 1.02 * min_over_time(cuwake_gpu_memory_used_bytes[30m] offset 30m)
          and min_over_time(cuwake_gpu_memory_used_bytes[30m] offset 30m)
            > 1.02 * min_over_time(cuwake_gpu_memory_used_bytes[30m] offset 1h)
          and cuwake_gpu_memory_used_bytes offset 100m
        labels:
          severity: warning
        annotations:
          summary: The GPU memory of rank {{ $labels.rank }} on {{ $labels.host }} keeps growing. Run cuwake report.

      - alert: CuwakeRecordsLost
        expr: increase(cuwake_lost_records_total[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: The log of rank {{ $labels.rank }} on {{ $labels.host }} is losing records. Run cuwake info.
