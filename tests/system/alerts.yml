# For `promtool test rules`. Each alert must fire for the instance "bad", and not for "good".
rule_files: [../../conf/replicad-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad",job="replicad"}', values: 0+0x30}
      - {series: 'up{instance="good",job="replicad"}', values: 1+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, job: replicad}
            exp_annotations: {summary: "bad does not answer; see journalctl -u replicad there."}

  - interval: 1m
    input_series:
      - {series: 'replicad_peer_up{instance="bad",peer="n2"}', values: 0+0x30}
      - {series: 'replicad_peer_up{instance="good",peer="n2"}', values: 0+0x30}
      - {series: 'replicad_peer_in_service{instance="bad",peer="n2"}', values: 1+0x30}
      - {series: 'replicad_peer_in_service{instance="good",peer="n2"}', values: 0+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadPeerUnreachable
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, peer: n2}
            exp_annotations: {summary: "bad cannot reach n2; replicactl status says why."}

  - interval: 1m
    input_series:
      - {series: 'replicad_cluster_nodes_up{instance="bad"}', values: 1+0x30}
      - {series: 'replicad_cluster_nodes_up{instance="good"}', values: 2+0x30}
      - {series: 'replicad_min_replicas{instance="bad"}', values: 2+0x30}
      - {series: 'replicad_min_replicas{instance="good"}', values: 2+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadTooFewNodes
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad reaches too few nodes to take writes."}

  - interval: 1m
    input_series:
      - {series: 'replicad_cluster_stuck_blocks{instance="bad"}', values: 7+0x30}
      - {series: 'replicad_cluster_stuck_blocks{instance="good"}', values: 0+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadBlocksCannotHeal
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "7 blocks cannot be healed; run replicactl fsck."}

  - interval: 1m
    input_series:
      - {series: 'replicad_disks_working{instance="bad"}', values: 3+0x30}
      - {series: 'replicad_disks_working{instance="good"}', values: 4+0x30}
      - {series: 'replicad_disks{instance="bad"}', values: 4+0x30}
      - {series: 'replicad_disks{instance="good"}', values: 4+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadDiskFailed
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "A disk of bad has failed; replicactl status names it."}

  - interval: 1m
    input_series:
      - {series: 'replicad_disk_stall_seconds{instance="bad"}', values: 40+0x30}
      - {series: 'replicad_disk_stall_seconds{instance="good"}', values: 1+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadDiskStalled
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "A disk of bad has stopped answering; see the kernel's log."}

  - interval: 1m
    input_series:
      - {series: 'replicad_free_bytes{instance="bad"}', values: 9+0x30}
      - {series: 'replicad_free_bytes{instance="good"}', values: 11+0x30}
      - {series: 'replicad_capacity_bytes{instance="bad"}', values: 100+0x30}
      - {series: 'replicad_capacity_bytes{instance="good"}', values: 100+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad is over 90% full; add a disk, or run replicactl rebalance."}

  - interval: 1m
    input_series:
      - {series: 'replicad_request_failures_total{instance="bad",operation="put"}', values: 0+6x30}
      - {series: 'replicad_request_failures_total{instance="good",operation="put"}', values: 0+4x30}
      - {series: 'replicad_request_duration_seconds_count{instance="bad",operation="put"}', values: 0+100x30}
      - {series: 'replicad_request_duration_seconds_count{instance="good",operation="put"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadWritesFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "Over 5% of the writes on bad fail."}

  - interval: 1m
    input_series:
      - {series: 'replicad_request_duration_seconds_bucket{instance="bad",operation="put",le="0.8192"}', values: 0+90x30}
      - {series: 'replicad_request_duration_seconds_bucket{instance="good",operation="put",le="0.8192"}', values: 0+100x30}
      - {series: 'replicad_request_duration_seconds_bucket{instance="bad",operation="put",le="1.6384"}', values: 0+100x30}
      - {series: 'replicad_request_duration_seconds_bucket{instance="good",operation="put",le="1.6384"}', values: 0+100x30}
      - {series: 'replicad_request_duration_seconds_bucket{instance="bad",operation="put",le="+Inf"}', values: 0+100x30}
      - {series: 'replicad_request_duration_seconds_bucket{instance="good",operation="put",le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadWritesSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "1% of the writes on bad take over a second; run replicactl doctor."}

  - interval: 1m
    input_series:
      - {series: 'replicad_open_blocks{instance="bad"}', values: 4000+0x30}
      - {series: 'replicad_open_blocks{instance="good"}', values: 100+0x30}
      - {series: 'replicad_open_blocks_limit{instance="bad"}', values: 4096+0x30}
      - {series: 'replicad_open_blocks_limit{instance="good"}', values: 4096+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad is close to max_clients or max_open_blocks."}

  - interval: 1m
    input_series:
      - {series: 'replicad_reload_refused{instance="bad"}', values: 1+0x30}
      - {series: 'replicad_reload_refused{instance="good"}', values: 0+0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: ReplicadReloadRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad runs on its old settings; replicactl status says why."}
