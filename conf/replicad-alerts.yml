# Alert rules for replicad. They expect its targets in a scrape job named replicad.
groups:
  - name: replicad
    rules:
      - alert: ReplicadDown
        expr: up{job="replicad"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer; see journalctl -u replicad there."

      - alert: ReplicadPeerUnreachable
        expr: replicad_peer_up == 0 and replicad_peer_in_service == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.peer }}; replicactl status says why."

      - alert: ReplicadTooFewNodes
        expr: replicad_cluster_nodes_up < replicad_min_replicas
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches too few nodes to take writes."

      - alert: ReplicadBlocksCannotHeal
        expr: replicad_cluster_stuck_blocks > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} blocks cannot be healed; run replicactl fsck."

      - alert: ReplicadDiskFailed
        expr: replicad_disks_working < replicad_disks
        labels: {severity: critical}
        annotations:
          summary: "A disk of {{ $labels.instance }} has failed; replicactl status names it."

      - alert: ReplicadDiskStalled
        expr: replicad_disk_stall_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A disk of {{ $labels.instance }} has stopped answering; see the kernel's log."

      - alert: ReplicadNearlyFull
        expr: replicad_free_bytes < 0.1 * replicad_capacity_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is over 90% full; add a disk, or run replicactl rebalance."

      - alert: ReplicadWritesFailing
        expr: >
          sum without (operation) (rate(replicad_request_failures_total{operation=~"put|sync|commit"}[5m]))
          > 0.05 * sum without (operation)
          (rate(replicad_request_duration_seconds_count{operation=~"put|sync|commit"}[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the writes on {{ $labels.instance }} fail."

      - alert: ReplicadWritesSlow
        expr: >
          histogram_quantile(0.99, sum without (operation)
          (rate(replicad_request_duration_seconds_bucket{operation=~"put|sync|commit"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of the writes on {{ $labels.instance }} take over a second; run replicactl doctor."

      - alert: ReplicadNearLimit
        expr: >
          replicad_clients > 0.9 * replicad_clients_limit
          or replicad_open_blocks > 0.9 * replicad_open_blocks_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is close to max_clients or max_open_blocks."

      - alert: ReplicadReloadRefused
        expr: replicad_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on its old settings; replicactl status says why."
