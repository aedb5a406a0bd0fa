rule_files: [../../../charts/billet/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy installation with a drained region is silent
    interval: 1m
    input_series:
      - {series: 'billet_policy_ready{namespace="games",cluster="eu",reason="Local"}', values: 1+0x30}
      - {series: 'billet_policy_ready{namespace="games",cluster="us",reason="Drained"}', values: 0+0x30}
      - {series: 'billet_replicas{instance="a"}', values: 2+0x30}
      - {series: 'billet_replicas{instance="b"}', values: 2+0x30}
      - {series: 'agones_gameserver_allocations_duration_seconds_count{status="Allocated"}', values: 0+100x30}
      - {series: 'agones_gameserver_allocations_duration_seconds_count{status="error"}', values: 0+2x30}
      - {series: 'agones_gameserver_allocations_duration_seconds_count{status="UnAllocated"}', values: 0+2x30}
      - {series: 'agones_fleets_replicas_count{namespace="games",name="arena",type="desired"}', values: 10+0x30}
      - {series: 'agones_fleets_replicas_count{namespace="games",name="arena",type="allocated"}', values: 9+0x30}
      - {series: 'billet_certificate_expiry_timestamp_seconds{source="tls",kind="identity"}', values: 1300000+0x30}
      - {series: 'billet_pool_writes_total{kind="claim",result="refused"}', values: 0+0x19 8+0x10}
      - {series: billet_split_keys_total, values: 3+0x30}
      - {series: 'billet_fleet_matches_failing{namespace="games",fleet_name="arena"}', values: 0+0x30}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="arena",release="1.4",phase="Complete"}', values: 1+0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: an outage is named with its reason, even when the reason changes
    interval: 1m
    input_series:
      - {series: 'billet_policy_ready{namespace="games",cluster="eu",reason="Local"}', values: 1+0x5}
      - {series: 'billet_policy_ready{namespace="games",cluster="us",reason="Failing"}', values: 0 0 stale}
      - {series: 'billet_policy_ready{namespace="games",cluster="us",reason="Unreachable"}', values: _ _ 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: BilletRegionUnusable}
      - {eval_time: 3m, alertname: BilletNoUsableRegion}
      - eval_time: 2m
        alertname: BilletRegionUnusable
        exp_alerts:
          - exp_labels: {severity: warning, namespace: games, cluster: us}
            exp_annotations:
              summary: "us is unusable: Unreachable"
              description: Its matches go to other regions. Run `billet status -n games` for the cure, or `billet drain` it.

  - name: every other alert fires on its own trouble
    interval: 1m
    input_series:
      - {series: 'billet_policy_ready{namespace="games",cluster="us",reason="Drained"}', values: 0+0x30}
      - {series: 'billet_attempt_duration_seconds_bucket{cluster="us",le="1"}', values: 0+5x30}
      - {series: 'billet_attempt_duration_seconds_bucket{cluster="us",le="2.5"}', values: 0+10x30}
      - {series: 'billet_attempt_duration_seconds_bucket{cluster="us",le="+Inf"}', values: 0+10x30}
      - {series: 'agones_gameserver_allocations_duration_seconds_count{status="Allocated"}', values: 0+80x30}
      - {series: 'agones_gameserver_allocations_duration_seconds_count{status="error"}', values: 0+10x30}
      - {series: 'agones_gameserver_allocations_duration_seconds_count{status="UnAllocated"}', values: 0+10x30}
      - {series: billet_take_backs_pending, values: 1+0x30}
      - {series: 'billet_pool_writes_in_doubt{namespace="games"}', values: 1+0x30}
      - {series: 'billet_pool_writes_total{kind="claim",result="refused"}', values: 0+1x30}
      - {series: billet_split_keys_total, values: 0+0x30}
      - {series: billet_pool_duplicate_keys_total, values: 0+0x25 1+0x5}
      - {series: 'agones_healthcheck_status{check="ready"}', values: 1+0x30}
      - {series: 'billet_replicas{instance="a"}', values: 1+0x30}
      - {series: 'billet_replicas{instance="b"}', values: 1+0x30}
      - {series: 'billet_certificate_expiry_timestamp_seconds{source="tls",kind="identity"}', values: 86400+0x30}
      - {series: 'billet_policy_certificate_expiry_timestamp_seconds{cluster="us"}', values: 86400+0x30}
      - {series: 'billet_certificate_update_broken{source="tls"}', values: 1+0x30}
      - {series: 'agones_fleets_replicas_count{namespace="games",name="arena",type="desired"}', values: 10+0x30}
      - {series: 'agones_fleets_replicas_count{namespace="games",name="arena",type="ready",instance="a"}', values: 7+0x30}
      - {series: 'agones_fleets_replicas_count{namespace="games",name="arena",type="ready",instance="b"}', values: 7+0x30}
      - {series: 'agones_fleet_autoscalers_able_to_scale{namespace="games",name="arena"}', values: 0+0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="BilletNoUsableRegion"}', value: 1}
          - {labels: '{alertname="BilletRegionSlow"}', value: 1}
          - {labels: '{alertname="BilletAllocationsFailing"}', value: 1}
          - {labels: '{alertname="BilletOutOfServers"}', value: 1}
          - {labels: '{alertname="BilletTakeBacksStuck"}', value: 1}
          - {labels: '{alertname="BilletWritesInDoubt"}', value: 1}
          - {labels: '{alertname="BilletClaimsRefused"}', value: 1}
          - {labels: '{alertname="BilletKeyHeldTwoServers"}', value: 1}
          - {labels: '{alertname="BilletNotReady"}', value: 1}
          - {labels: '{alertname="BilletReplicasApart"}', value: 1}
          - {labels: '{alertname="BilletCertificateExpiring"}', value: 2}
          - {labels: '{alertname="BilletCertificateUpdateBroken"}', value: 1}
          - {labels: '{alertname="BilletFleetShort"}', value: 1}
          - {labels: '{alertname="BilletAutoscalerCannotScale"}', value: 1}

  - name: a Fleet is named only when it is at its maximum and misses requests
    interval: 1m
    input_series:
      # Demand wants 12 and may have 10. Only one replica counts its misses.
      - {series: 'billet_fleet_requests_missed_total{namespace="games",fleet_name="pinned",instance="a"}', values: 0+6x20}
      - {series: 'billet_fleet_requests_missed_total{namespace="games",fleet_name="pinned",instance="b"}', values: 0+0x20}
      - {series: 'agones_fleet_autoscalers_limited{namespace="games",fleet_name="pinned"}', values: 1+0x20}
      - {series: 'agones_fleet_autoscalers_desired_replicas_count{namespace="games",fleet_name="pinned"}', values: 10+0x20}
      - {series: 'agones_gameservers_count{namespace="games",fleet_name="pinned",type="Allocated"}', values: 7+0x20}
      - {series: 'billet_autoscaler_spare_servers{namespace="games",fleet_name="pinned",instance="a"}', values: 5+0x20}
      # A Buffer at its maximum, with servers still starting.
      - {series: 'billet_fleet_requests_missed_total{namespace="games",fleet_name="buffer",instance="a"}', values: 0+6x20}
      - {series: 'agones_fleet_autoscalers_limited{namespace="games",fleet_name="buffer"}', values: 1+0x20}
      - {series: 'agones_fleet_autoscalers_desired_replicas_count{namespace="games",fleet_name="buffer"}', values: 10+0x20}
      - {series: 'agones_gameservers_count{namespace="games",fleet_name="buffer",type="Allocated"}', values: 7+0x20}
      - {series: 'agones_fleet_autoscalers_buffer_limits{namespace="games",fleet_name="buffer",type="max"}', values: 10+0x20}
      # At its maximum, but other Fleets serve the rest.
      - {series: 'billet_fleet_requests_missed_total{namespace="games",fleet_name="spilling",instance="a"}', values: 4+0x20}
      - {series: 'agones_fleet_autoscalers_limited{namespace="games",fleet_name="spilling"}', values: 1+0x20}
      - {series: 'agones_fleet_autoscalers_desired_replicas_count{namespace="games",fleet_name="spilling"}', values: 10+0x20}
      - {series: 'agones_gameservers_count{namespace="games",fleet_name="spilling",type="Allocated"}', values: 10+0x20}
      - {series: 'billet_autoscaler_spare_servers{namespace="games",fleet_name="spilling",instance="a"}', values: 5+0x20}
      # Held at its minimum by two controllers' account, and missing for another reason.
      - {series: 'billet_fleet_requests_missed_total{namespace="games",fleet_name="minimum",instance="a"}', values: 0+6x20}
      - {series: 'agones_fleet_autoscalers_limited{namespace="games",fleet_name="minimum"}', values: 1+0x20}
      - {series: 'agones_fleet_autoscalers_desired_replicas_count{namespace="games",fleet_name="minimum"}', values: 10+0x20}
      - {series: 'agones_gameservers_count{namespace="games",fleet_name="minimum",type="Allocated"}', values: 3+0x20}
      - {series: 'billet_autoscaler_spare_servers{namespace="games",fleet_name="minimum",instance="a"}', values: 4+0x20}
      - {series: 'billet_autoscaler_spare_servers{namespace="games",fleet_name="minimum",instance="b"}', values: 4+0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: BilletFleetAtMaximum}
      - eval_time: 20m
        alertname: BilletFleetAtMaximum
        exp_alerts:
          - exp_labels: {severity: warning, namespace: games, fleet_name: pinned}
            exp_annotations:
              summary: Fleet games/pinned is at its maximum, and requests for it get no server
              description: Raise its autoscaler's maximum, or give its requests another Fleet or region. `kubectl get fas -n games` shows the demand.
          - exp_labels: {severity: warning, namespace: games, fleet_name: buffer}
            exp_annotations:
              summary: Fleet games/buffer is at its maximum, and requests for it get no server
              description: Raise its autoscaler's maximum, or give its requests another Fleet or region. `kubectl get fas -n games` shows the demand.

  - name: a canary that is rolled back warns until its release is replaced, and only lasting crashes are critical
    interval: 1m
    input_series:
      - {series: 'billet_fleet_matches_failing{namespace="games",fleet_name="arena"}', values: 0 1 1 0+0x10}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="arena",release="1.5",phase="Canary"}', values: 1 1 stale}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="arena",release="1.5",phase="RolledBack",instance="a"}', values: _ _ 1+0x5 stale}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="arena",release="1.5",phase="RolledBack",instance="b"}', values: _ _ 1+0x5 stale}
      - {series: 'billet_fleet_matches_failing{namespace="games",fleet_name="lobby",instance="a"}', values: 1+0x10}
      - {series: 'billet_fleet_matches_failing{namespace="games",fleet_name="lobby",instance="b"}', values: 1+0x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: BilletReleaseRolledBack}
      - eval_time: 2m
        alertname: BilletReleaseRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, namespace: games, fleet_name: arena, release: "1.5"}
            exp_annotations:
              summary: Release 1.5 of Fleet games/arena was rolled back
              description: The last good release takes new matches, and later waves wait. Run `billet rollout status arena -n games` for the cause, then apply a fixed template or the last good one.
      - {eval_time: 8m, alertname: BilletReleaseRolledBack}
      - {eval_time: 2m, alertname: BilletMatchesCrashing}
      - eval_time: 6m
        alertname: BilletMatchesCrashing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: games, fleet_name: lobby}
            exp_annotations:
              summary: Matches of Fleet games/lobby keep crashing
              description: Its MatchesFailing condition names the last crash. Run `kubectl describe fleet lobby -n games`, and go back to the last good template if this one is new.

  - name: a release is stalled after a day in one phase, through a controller's restart, unless it is paused
    interval: 1m
    input_series:
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="stuck",release="2",phase="Waiting",instance="a"}', values: 1+0x600 stale}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="stuck",release="2",phase="Waiting",instance="b"}', values: _x604 1+0x900}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="paused",release="2",phase="Paused"}', values: 1+0x1500}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="slow",release="2",phase="Waiting"}', values: 1+0x700 stale}
      - {series: 'billet_rollout_phase{namespace="games",fleet_name="slow",release="2",phase="Canary"}', values: _x701 1+0x800}
    alert_rule_test:
      - {eval_time: 23h, alertname: BilletReleaseStalled}
      - eval_time: 25h
        alertname: BilletReleaseStalled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: games, fleet_name: stuck, release: "2", phase: Waiting}
            exp_annotations:
              summary: Release 2 of Fleet games/stuck has been in phase Waiting for a day
              description: Run `billet rollout status stuck -n games` to see what it waits for. If the wait is meant, pause the release.

  - name: no allocator at all
    interval: 1m
    input_series:
      - {series: billet_replicas, values: 1 1 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: BilletAllocatorAbsent}
      - eval_time: 7m
        alertname: BilletAllocatorAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No allocator is running, or none is scraped", description: Run `billet doctor`.}
