# Alerts on the metrics of `runsc metric-server`.
groups:
  - name: rdmaproxy
    rules:
      - alert: RDMAPinBudgetNearlySpent
        expr: runsc_rdma_pinned_bytes / runsc_rdma_pin_limit_bytes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Sandbox {{ $labels.sandbox }} has pinned {{ $value | humanizePercentage }} of its budget.
          description: Registrations will soon fail with ENOMEM. Raise its memory limit, or have it register less.

      # Each sandbox reports the same figures for its node.
      - alert: RDMANodePinBudgetNearlySpent
        expr: max by (instance) (runsc_rdma_node_pinned_bytes / runsc_rdma_node_pin_limit_bytes) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The sandboxes on {{ $labels.instance }} have pinned {{ $value | humanizePercentage }} of the node's budget.
          description: Registrations will soon fail with ENOMEM. `runsc rdma stats` lists the largest sandboxes.

      # A counter has no series until its first count, which increase() would miss.
      # The policy refusals are left out, since libraries probe for such features.
      - alert: RDMARequestsRefused
        expr: |
          increase(runsc_rdma_refusals_total{limit!="policy"}[10m]) > 0
          or (runsc_rdma_refusals_total{limit!="policy"} unless runsc_rdma_refusals_total offset 10m)
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.limit }} limit has refused requests of sandbox {{ $labels.sandbox }}.
          description: The sandbox's log has the figures, in lines that begin with "rdmaproxy:".

      # Growth in each of three periods tells a leak from a start-up or a single step.
      - alert: RDMAPinnedMemoryGrowing
        expr: |
          predict_linear(runsc_rdma_pinned_bytes[1h], 24 * 3600) > runsc_rdma_pin_limit_bytes
          and min_over_time(runsc_rdma_pinned_bytes[20m]) > min_over_time(runsc_rdma_pinned_bytes[20m] offset 20m)
          and min_over_time(runsc_rdma_pinned_bytes[20m] offset 20m) > min_over_time(runsc_rdma_pinned_bytes[20m] offset 40m)
          and min_over_time(runsc_rdma_pinned_bytes[20m] offset 40m) > min_over_time(runsc_rdma_pinned_bytes[20m] offset 1h)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The pinned memory of sandbox {{ $labels.sandbox }} has grown for an hour, and will reach its budget within a day.
          description: Look for UNMAPPED regions in `runsc rdma stats --regions {{ $labels.sandbox }}`.
