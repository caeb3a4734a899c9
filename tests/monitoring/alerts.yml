# For `promtool test rules`. Each look names all the alerts that fire, so it also shows that the others are quiet.
# A series has one value a minute. `instance` tells two fleet managers apart.

rule_files: [../../config/prometheus-alerts.yml]
evaluation_interval: 1m

tests:
  - name: one fleet manager is enough, and none is not
    interval: 1m
    input_series:
      - {series: 'up{fleet="f",job="tidepool-fleet-manager",instance="a"}', values: 0x40}
      - {series: 'up{fleet="f",job="tidepool-fleet-manager",instance="b"}', values: 1x20 0x19}
      - {series: 'tidepool_gateway_cut_off{fleet="f",gateway="g"}', values: 0x20 1x19}
    promql_expr_test:
      - expr: &firing 'count by (alertname, instance, host, gateway, cluster) (ALERTS{alertstate="firing"})'
        eval_time: 9m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TidepoolScrapeFailing",instance="a"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TidepoolNoLeader"}', value: 1}

  - name: a rolling upgrade changes the lead a few times
    interval: 1m
    input_series:
      - {series: 'tidepool_leader_term{fleet="f",instance="a"}', values: 1x5 2 3 4x40 5+1x9}
      - {series: 'tidepool_leader_term{fleet="f",instance="b"}', values: 1x5 2 3 4x40 5+1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - expr: *firing
        eval_time: 58m
        exp_samples:
          - {labels: '{alertname="TidepoolLeaderUnsteady"}', value: 1}

  - name: a part that reports and cannot be scraped is told from one that is down
    interval: 1m
    input_series:
      - {series: 'up{fleet="f",job="tidepool-host-agent",host="walled"}', values: 0x20}
      - {series: 'up{fleet="f",job="tidepool-host-agent",host="down"}', values: 0x20}
      - {series: 'tidepool_host_up{fleet="f",host="walled"}', values: 1x20}
      - {series: 'tidepool_host_up{fleet="f",host="down"}', values: 0x20}
      - {series: 'up{fleet="f",job="tidepool-gateway",gateway="walled"}', values: 0x20}
      - {series: 'tidepool_gateway_up{fleet="f",group="default",gateway="walled"}', values: 1x20}
      - {series: 'up{fleet="f",job="tidepool-gateway",gateway="down"}', values: 0x20}
      - {series: 'tidepool_gateway_up{fleet="f",group="default",gateway="down"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TidepoolScrapeFailing",host="walled"}', value: 1}
          - {labels: '{alertname="TidepoolScrapeFailing",gateway="walled"}', value: 1}
          - {labels: '{alertname="TidepoolGatewayDown",gateway="down"}', value: 1}

  - name: one error of the API or the provider passes, and a run of them does not
    interval: 1m
    input_series:
      - {series: 'tidepool_api_failures_total{fleet="f",instance="a",status="500"}', values: 0 1x20 2+1x20}
      - {series: 'tidepool_api_failures_total{fleet="f",instance="b",status="500"}', values: 0 1x20 2+1x20}
      - {series: 'tidepool_provider_failures_total{fleet="f",instance="a"}', values: 0 1x20 2+1x20}
      - {series: 'tidepool_provider_failures_total{fleet="f",instance="b"}', values: 0 1x20 2+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - {expr: *firing, eval_time: 12m}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TidepoolApiErrors"}', value: 1}
          - {labels: '{alertname="TidepoolProviderFailing"}', value: 1}

  - name: instances may wait for a host to boot
    interval: 1m
    input_series:
      - {series: 'tidepool_pending_instances{fleet="f",instance="a"}', values: 2x10 0 1x20}
      - {series: 'tidepool_pending_instances{fleet="f",instance="b"}', values: 2x10 0 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TidepoolInstancesPending"}', value: 1}

  - name: a fleet with hosts to spare is not too small
    interval: 1m
    input_series:
      - {series: 'tidepool_wanted_hosts{fleet="f",instance="a"}', values: 2x70 4x70}
      - {series: 'tidepool_wanted_hosts{fleet="f",instance="b"}', values: 2x70 4x70}
      - {series: 'tidepool_usable_hosts{fleet="f",instance="a"}', values: 3x141}
      - {series: 'tidepool_usable_hosts{fleet="f",instance="b"}', values: 3x141}
    promql_expr_test:
      - {expr: *firing, eval_time: 70m}
      - {expr: *firing, eval_time: 120m}
      - expr: *firing
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="TidepoolFleetTooSmall"}', value: 1}

  - name: cancelled moves count once, however many fleet managers serve them
    interval: 1m
    input_series:
      - {series: 'tidepool_migrations_total{fleet="f",instance="a",outcome="cancelled"}', values: 0x5 4x40 12x10}
      - {series: 'tidepool_migrations_total{fleet="f",instance="b",outcome="cancelled"}', values: 0x5 4x40 12x10}
      - {series: 'tidepool_migrations_total{fleet="f",instance="a",outcome="completed"}', values: 0+9x57}
      - {series: 'tidepool_migrations_total{fleet="f",instance="b",outcome="completed"}', values: 0+9x57}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m}
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="TidepoolMovesFailing"}', value: 1}

  - name: the first failure of a move, a fence, a promotion, a backup or an upgrade is news
    interval: 1m
    input_series:
      - {series: 'tidepool_migrations_total{fleet="f",outcome="failed"}', values: 0x5 1x90}
      - {series: 'tidepool_fence_commands_total{fleet="f",outcome="failed"}', values: 0x5 1x90}
      - {series: 'tidepool_promotions_total{fleet="f",kind="failover",outcome="failed"}', values: 0x5 1x90}
      - {series: 'tidepool_backup_jobs_total{fleet="f",exported_job="make",outcome="failed"}', values: 0x5 1x90}
      - {series: 'tidepool_gateway_failed_upgrades_total{fleet="f",gateway="g"}', values: 0x5 1x90}
      - {series: 'tidepool_fence_commands_total{fleet="f",outcome="ok"}', values: 0+1x90}
      - {series: 'tidepool_promotions_total{fleet="f",kind="switchover",outcome="cancelled"}', values: 0+1x90}
      - {series: 'tidepool_backup_jobs_total{fleet="f",exported_job="make",outcome="ok"}', values: 0+1x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="TidepoolMovesFailing"}', value: 1}
          - {labels: '{alertname="TidepoolFencingFailing"}', value: 1}
          - {labels: '{alertname="TidepoolPromotionFailed"}', value: 1}
          - {labels: '{alertname="TidepoolBackupsFailing"}', value: 1}
          - {labels: '{alertname="TidepoolGatewayUpgradeFailed",gateway="g"}', value: 1}
      - {expr: *firing, eval_time: 80m}

  - name: a lost host is urgent only while instances wait for it
    interval: 1m
    input_series:
      - {series: 'tidepool_host_state{fleet="f",host="empty",state="suspect"}', values: 1 stale}
      - {series: 'tidepool_host_state{fleet="f",host="empty",state="lost"}', values: _ 1x10}
      - {series: 'tidepool_host_instances{fleet="f",host="empty"}', values: 0x11}
      - {series: 'tidepool_host_state{fleet="f",host="recovered",state="fenced"}', values: 1x11}
      - {series: 'tidepool_host_instances{fleet="f",host="recovered"}', values: 3 3 0x9}
      - {series: 'tidepool_host_state{fleet="f",instance="a",host="stranded",state="fenced"}', values: 1x11}
      - {series: 'tidepool_host_state{fleet="f",instance="b",host="stranded",state="fenced"}', values: 1x11}
      - {series: 'tidepool_host_instances{fleet="f",instance="a",host="stranded"}', values: 3x11}
      - {series: 'tidepool_host_instances{fleet="f",instance="b",host="stranded"}', values: 3x11}
      - {series: 'tidepool_host_state{fleet="f",host="well",state="ready"}', values: 1x11}
      - {series: 'tidepool_host_instances{fleet="f",host="well"}', values: 3x11}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TidepoolHostSilent",host="empty"}', value: 1}
          - {labels: '{alertname="TidepoolHostLost",host="stranded"}', value: 1}

  - name: recovery stops
    interval: 1m
    input_series:
      - {series: 'tidepool_recovery_stopped{fleet="f",instance="a"}', values: 0x5 1x5}
      - {series: 'tidepool_recovery_stopped{fleet="f",instance="b"}', values: 0x5 1x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="TidepoolRecoveryStopped"}', value: 1}

  - name: heat is a fault when it is critical, or cannot be relieved
    interval: 1m
    input_series:
      - {series: 'tidepool_critical_threshold{fleet="f",instance="a"}', values: 0.995x40}
      - {series: 'tidepool_critical_threshold{fleet="f",instance="b"}', values: 0.995x40}
      - {series: 'tidepool_host_heat{fleet="f",host="hot"}', values: 0.95x40}
      - {series: 'tidepool_host_up{fleet="f",host="hot"}', values: 1x40}
      - {series: 'tidepool_host_heat{fleet="f",instance="a",host="full"}', values: 1x40}
      - {series: 'tidepool_host_heat{fleet="f",instance="b",host="full"}', values: 1x40}
      - {series: 'tidepool_host_up{fleet="f",instance="a",host="full"}', values: 1x40}
      - {series: 'tidepool_host_up{fleet="f",instance="b",host="full"}', values: 1x40}
      - {series: 'tidepool_host_stuck{fleet="f",host="full"}', values: 1x40}
      - {series: 'tidepool_host_heat{fleet="f",host="silent"}', values: 1x40}
      - {series: 'tidepool_host_up{fleet="f",host="silent"}', values: 0x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TidepoolHostCritical",host="full"}', value: 1}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="TidepoolHostCritical",host="full"}', value: 1}
          - {labels: '{alertname="TidepoolHostStuck",host="full"}', value: 1}

  - name: a disk is low, or is filling fast
    interval: 1m
    input_series:
      - {series: 'tidepool_host_free_disk_bytes{fleet="f",host="low"}', values: 1000000000x30}
      - {series: 'tidepool_host_free_disk_bytes{fleet="f",host="filling"}', values: 100000000000-1000000000x30}
      - {series: 'tidepool_host_free_disk_bytes{fleet="f",host="slow"}', values: 100000000000-1000000x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TidepoolHostDiskLow",host="low"}', value: 1}
          - {labels: '{alertname="TidepoolHostDiskLow",host="filling"}', value: 1}

  - name: an agent lacks cgroups, or cannot hand in its journal
    interval: 1m
    input_series:
      - {series: 'tidepool_agent_bounds_enforced{fleet="f",host="ill"}', values: 0x20}
      - {series: 'tidepool_agent_journal_backlog{fleet="f",host="ill"}', values: 2000+50x20}
      - {series: 'tidepool_agent_bounds_enforced{fleet="f",host="well"}', values: 1x20}
      - {series: 'tidepool_agent_journal_backlog{fleet="f",host="well"}', values: 40x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TidepoolBoundsNotEnforced",host="ill"}', value: 1}
          - {labels: '{alertname="TidepoolJournalBacklog",host="ill"}', value: 1}

  - name: one crash of an engine is mended unasked
    interval: 1m
    input_series:
      - {series: 'tidepool_agent_failures_total{fleet="f",host="h",kind="engine_failed"}', values: 0x5 1x20 2+2x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="TidepoolEnginesFailing",host="h"}', value: 1}

  - name: each cluster is held to its own limits of storage and lag
    interval: 1m
    input_series:
      - {series: 'tidepool_instance_storage_used_bytes{fleet="f",cluster="tight"}', values: 95x20}
      - {series: 'tidepool_instance_storage_limit_bytes{fleet="f",cluster="tight"}', values: 100x20}
      - {series: 'tidepool_reader_lag_seconds{fleet="f",cluster="tight"}', values: 30x20}
      - {series: 'tidepool_reader_max_lag_seconds{fleet="f",cluster="tight"}', values: 5x20}
      - {series: 'tidepool_instance_storage_used_bytes{fleet="f",cluster="lax"}', values: 95x20}
      - {series: 'tidepool_instance_storage_limit_bytes{fleet="f",cluster="lax"}', values: 200x20}
      - {series: 'tidepool_reader_lag_seconds{fleet="f",cluster="lax"}', values: 30x20}
      - {series: 'tidepool_reader_max_lag_seconds{fleet="f",cluster="lax"}', values: 60x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TidepoolStorageNearLimit",cluster="tight"}', value: 1}
          - {labels: '{alertname="TidepoolReaderLagging",cluster="tight"}', value: 1}

  - name: a group loses one gateway, and then the other
    interval: 1m
    input_series:
      - {series: 'tidepool_gateway_up{fleet="f",group="default",gateway="g"}', values: 0x20}
      - {series: 'tidepool_gateway_up{fleet="f",group="default",gateway="h"}', values: 1x10 0x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TidepoolGatewayDown",gateway="g"}', value: 1}
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - {labels: '{alertname="TidepoolGatewayDown",gateway="g"}', value: 1}
          - {labels: '{alertname="TidepoolNoGateway"}', value: 1}

  - name: a gateway is cut off from a leader that is well
    interval: 1m
    input_series:
      - {series: 'up{fleet="f",job="tidepool-fleet-manager"}', values: 1x10}
      - {series: 'tidepool_gateway_cut_off{fleet="f",gateway="g"}', values: 0 1 0 1x7}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TidepoolGatewayCutOff",gateway="g"}', value: 1}

  - name: one refusal passes, and so do those that are the client's fault
    interval: 1m
    input_series:
      - {series: 'tidepool_gateway_connections_total{fleet="f",outcome="deadline"}', values: 0 1x20 2+1x20}
      - {series: 'tidepool_gateway_connections_total{fleet="f",outcome="not_postgres"}', values: 0+5x42}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - {expr: *firing, eval_time: 8m}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="TidepoolGatewayRefusing"}', value: 1}
