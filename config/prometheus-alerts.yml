# docs/monitoring.md says what each alert means, and what to do.
# Every fleet manager serves the leader's metrics, so those are taken with `max` or `min`, and never summed across targets.

groups:
  - name: tidepool-fleet
    rules:
      - alert: TidepoolNoLeader
        expr: max by (fleet) (up{job="tidepool-fleet-manager"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No fleet manager of {{ $labels.fleet }} answers for a leader.

      - alert: TidepoolLeaderUnsteady
        expr: max by (fleet) (changes(tidepool_leader_term[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: The lead has changed {{ $value }} times in half an hour.

      # Not for what another alert has a better word for.
      - alert: TidepoolScrapeFailing
        expr: |
          up{job="tidepool-fleet-manager"} == 0 and on (fleet) up{job="tidepool-fleet-manager"} == 1
          or (up{job="tidepool-host-agent"} == 0 unless on (fleet, host) tidepool_host_up == 0)
          or (up{job="tidepool-gateway"} == 0 unless on (fleet, gateway) tidepool_gateway_up == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The metrics of {{ $labels.job }} at {{ $labels.instance }} cannot be read.

      - alert: TidepoolApiErrors
        expr: max by (fleet, status) (increase(tidepool_api_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API keeps answering with status {{ $labels.status }}.

      - alert: TidepoolInstancesPending
        expr: max by (fleet) (tidepool_pending_instances) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Instances have been without a host for 15 minutes: {{ $value }} now."

      - alert: TidepoolFleetTooSmall
        expr: max by (fleet) (tidepool_wanted_hosts - tidepool_usable_hosts) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The fleet has had too few hosts for an hour: it lacks {{ $value }}."

      - alert: TidepoolProviderFailing
        expr: max by (fleet) (increase(tidepool_provider_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to the provider of hosts keep failing.

      - alert: TidepoolMovesFailing
        expr: |
          max by (fleet, outcome) (increase(tidepool_migrations_total{outcome="failed"}[30m])) > 0
          or max by (fleet, outcome) (increase(tidepool_migrations_total{outcome="cancelled"}[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Moves have ended as {{ $labels.outcome }}.

  - name: tidepool-hosts
    rules:
      # A host that is fenced has been dealt with.
      - alert: TidepoolHostSilent
        expr: max by (fleet, host) (tidepool_host_state{state=~"suspect|lost"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} does not report."

      - alert: TidepoolHostLost
        expr: |
          max by (fleet, host) (tidepool_host_instances) > 0
          and on (fleet, host) tidepool_host_state{state=~"lost|fenced"}
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} is gone, and instances wait for it: {{ $value }} now."

      - alert: TidepoolRecoveryStopped
        expr: max by (fleet) (tidepool_recovery_stopped) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: So many hosts are silent that none is fenced or recovered.

      - alert: TidepoolFencingFailing
        expr: max by (fleet) (increase(tidepool_fence_commands_total{outcome="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The fence command has failed.

      - alert: TidepoolHostCritical
        expr: |
          max by (fleet, host) (tidepool_host_heat) > on (fleet) group_left max by (fleet) (tidepool_critical_threshold)
          and on (fleet, host) tidepool_host_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has rationed growth for 15 minutes."

      # Heat alone is no fault: the policy leaves a steady hot host alone.
      - alert: TidepoolHostStuck
        expr: max by (fleet, host) (tidepool_host_stuck)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} is hot or draining, and nothing can leave it."

      - alert: TidepoolHostDiskLow
        expr: |
          min by (fleet, host) (tidepool_host_free_disk_bytes) < 2 * 2^30
          or min by (fleet, host) (predict_linear(tidepool_host_free_disk_bytes[1h], 4 * 3600)) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The disk for the volumes of {{ $labels.host }} is nearly full, or will be within four hours.

      - alert: TidepoolBoundsNotEnforced
        expr: tidepool_agent_bounds_enforced == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nothing bounds the CPU and memory of the instances on {{ $labels.host }}.

      # A busy host always has a few entries on their way.
      - alert: TidepoolJournalBacklog
        expr: tidepool_agent_journal_backlog > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has {{ $value }} entries of usage and events that the fleet manager lacks."

  - name: tidepool-databases
    rules:
      - alert: TidepoolEnginesFailing
        expr: sum by (fleet, host) (increase(tidepool_agent_failures_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Engines or instance managers keep failing on {{ $labels.host }}.

      - alert: TidepoolStorageNearLimit
        expr: |
          max by (fleet, cluster, cluster_id) (
            tidepool_instance_storage_used_bytes / tidepool_instance_storage_limit_bytes
          ) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has used {{ $value | humanizePercentage }} of its storage limit."

      - alert: TidepoolReaderLagging
        expr: |
          max by (fleet, cluster, cluster_id, instance_id) (
            tidepool_reader_lag_seconds > tidepool_reader_max_lag_seconds
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A reader of {{ $labels.cluster }} is {{ $value | humanizeDuration }} behind, and gets no connections.

      - alert: TidepoolPromotionFailed
        expr: max by (fleet, kind) (increase(tidepool_promotions_total{outcome="failed"}[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A new writer did not serve in time, after a promotion of the kind {{ $labels.kind }}.

      # Prometheus keeps the label `job` for itself, and renames the metric's.
      - alert: TidepoolBackupsFailing
        expr: max by (fleet, exported_job) (increase(tidepool_backup_jobs_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The fleet has failed to {{ $labels.exported_job }} a backup.

  - name: tidepool-gateways
    rules:
      - alert: TidepoolGatewayDown
        expr: max by (fleet, group, gateway) (tidepool_gateway_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} does not report."

      - alert: TidepoolNoGateway
        expr: max by (fleet, group) (tidepool_gateway_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No gateway of the group {{ $labels.group }} reports, so its endpoints may all be down.

      # Without a leader every gateway is cut off, and should stay in service.
      - alert: TidepoolGatewayCutOff
        expr: tidepool_gateway_cut_off == 1 and on (fleet) up{job="tidepool-fleet-manager"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gateway }} cannot reach the leader, and its routes may be out of date."

      - alert: TidepoolGatewayRefusing
        expr: |
          sum by (fleet, outcome) (
            increase(tidepool_gateway_connections_total{outcome=~"deadline|too_many_held|storage_full"}[5m])
          ) > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: Gateways keep refusing clients, with the outcome {{ $labels.outcome }}.

      - alert: TidepoolGatewayUpgradeFailed
        expr: increase(tidepool_gateway_failed_upgrades_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} could not hand over to a new process, and runs the old program."
