rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
  - name: budget
    interval: 1m
    input_series:
      - {series: 'runsc_rdma_pinned_bytes{sandbox="full"}', values: 950x10}
      - {series: 'runsc_rdma_pin_limit_bytes{sandbox="full"}', values: 1000x10}
      - {series: 'runsc_rdma_pinned_bytes{sandbox="brief"}', values: 100x5 990 990 100x3}
      - {series: 'runsc_rdma_pin_limit_bytes{sandbox="brief"}', values: 1000x10}
      - {series: 'runsc_rdma_pinned_bytes{sandbox="roomy"}', values: 850x10}
      - {series: 'runsc_rdma_pin_limit_bytes{sandbox="roomy"}', values: 1000x10}
    alert_rule_test:
      - {alertname: RDMAPinBudgetNearlySpent, eval_time: 4m}
      - alertname: RDMAPinBudgetNearlySpent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {sandbox: full, severity: warning}
            exp_annotations:
              summary: Sandbox full has pinned 95% of its budget.
              description: Registrations will soon fail with ENOMEM. Raise its memory limit, or have it register less.

  - name: node
    interval: 1m
    input_series:
      - {series: 'runsc_rdma_node_pinned_bytes{instance="n1",sandbox="a"}', values: 950x10}
      - {series: 'runsc_rdma_node_pin_limit_bytes{instance="n1",sandbox="a"}', values: 1000x10}
      - {series: 'runsc_rdma_node_pinned_bytes{instance="n1",sandbox="b"}', values: 950x10}
      - {series: 'runsc_rdma_node_pin_limit_bytes{instance="n1",sandbox="b"}', values: 1000x10}
    alert_rule_test:
      - alertname: RDMANodePinBudgetNearlySpent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: The sandboxes on n1 have pinned 95% of the node's budget.
              description: Registrations will soon fail with ENOMEM. `runsc rdma stats` lists the largest sandboxes.

  - name: refusals
    interval: 1m
    input_series:
      # The first refusal comes at minute 20, and the second at minute 51.
      - {series: 'runsc_rdma_refusals_total{sandbox="a",limit="room"}', values: _x20 1x30 2x30}
      - {series: 'runsc_rdma_refusals_total{sandbox="a",limit="policy"}', values: 1+1x80}
    alert_rule_test:
      - {alertname: RDMARequestsRefused, eval_time: 15m}
      - alertname: RDMARequestsRefused
        eval_time: 21m
        exp_alerts: &refused
          - exp_labels: {sandbox: a, limit: room, severity: warning}
            exp_annotations:
              summary: The room limit has refused requests of sandbox a.
              description: The sandbox's log has the figures, in lines that begin with "rdmaproxy:".
      - {alertname: RDMARequestsRefused, eval_time: 45m}
      - {alertname: RDMARequestsRefused, eval_time: 55m, exp_alerts: *refused}
      - {alertname: RDMARequestsRefused, eval_time: 75m}

  - name: growth
    interval: 1m
    input_series:
      - {series: 'runsc_rdma_pinned_bytes{sandbox="leaks"}', values: 1000+10x120}
      - {series: 'runsc_rdma_pin_limit_bytes{sandbox="leaks"}', values: 10000x120}
      - {series: 'runsc_rdma_pinned_bytes{sandbox="creeps"}', values: 1000+1x120}
      - {series: 'runsc_rdma_pin_limit_bytes{sandbox="creeps"}', values: 10000x120}
      - {series: 'runsc_rdma_pinned_bytes{sandbox="steps"}', values: 1000x60 6000x60}
      - {series: 'runsc_rdma_pin_limit_bytes{sandbox="steps"}', values: 10000x120}
    alert_rule_test:
      - {alertname: RDMAPinnedMemoryGrowing, eval_time: 50m}
      - alertname: RDMAPinnedMemoryGrowing
        eval_time: 100m
        exp_alerts:
          - exp_labels: {sandbox: leaks, severity: warning}
            exp_annotations:
              summary: The pinned memory of sandbox leaks has grown for an hour, and will reach its budget within a day.
              description: Look for UNMAPPED regions in `runsc rdma stats --regions leaks`.
