# For a Prometheus that scrapes one cluster. Each description gives the next step.
groups:
  - name: billet-regions
    rules:
      - alert: BilletNoUsableRegion
        expr: max by (namespace) (billet_policy_ready) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No region can take matches in {{ $labels.namespace }}
          description: Every policy is down, broken or drained. Run `billet status -n {{ $labels.namespace }}` for each one's cause and cure.
      - alert: BilletRegionUnusable
        # The reason is not a label, or an outage whose reason changes would start the wait again.
        expr: min by (namespace, cluster) (billet_policy_ready{reason!~"Drained|DuplicateClusterName"}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.cluster }} is unusable:
            {{ with printf "billet_policy_ready{namespace=%q,cluster=%q} == 0" $labels.namespace $labels.cluster | query }}{{ . | first | label "reason" }}{{ end }}
          description: Its matches go to other regions. Run `billet status -n {{ $labels.namespace }}` for the cure, or `billet drain` it.
      - alert: BilletRegionSlow
        expr: histogram_quantile(0.9, sum by (cluster, le) (rate(billet_attempt_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of attempts at {{ $labels.cluster }} take over a second
          description: Compare its round trip in `billet status` with the latency of its API server.
  - name: billet-allocations
    rules:
      - alert: BilletAllocationsFailing
        expr: >-
          sum(rate(agones_gameserver_allocations_duration_seconds_count{status="error"}[5m]))
          / sum(rate(agones_gameserver_allocations_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of allocations fail"
          description: The console's recent allocations give each attempt's cause, and billet_gateway_calls_total counts the reasons.
      - alert: BilletOutOfServers
        expr: >-
          sum(rate(agones_gameserver_allocations_duration_seconds_count{status="UnAllocated"}[5m]))
          / sum(rate(agones_gameserver_allocations_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of allocations find no server"
          description: Every allowed region is full, or the selectors match nothing. Check with `billet explain`, then grow the Fleets.
      - alert: BilletTakeBacksStuck
        expr: max(billet_take_backs_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Take-backs have been pending for 15 minutes
          description: Servers that no match uses may stay Allocated until their region answers. Find it with `billet status`.
      - alert: BilletWritesInDoubt
        expr: sum by (namespace) (billet_pool_writes_in_doubt) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server leaves claims in {{ $labels.namespace }} unanswered
          description: Their servers are not offered meanwhile. Check this cluster's API server and etcd.
      - alert: BilletClaimsRefused
        expr: sum(rate(billet_pool_writes_total{kind="claim",result="refused"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing claims
          description: Matches may be going to other regions. Look for the Events SetAside and ClaimDenied, and run `billet doctor`.
      - alert: BilletKeyHeldTwoServers
        expr: sum(increase(billet_split_keys_total[15m])) > 0 or sum(increase(billet_pool_duplicate_keys_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A key has held two servers
          description: This follows a partition, or one key sent to two regions at once. Send each match's retries to one region first.
  - name: billet-installation
    rules:
      - alert: BilletAllocatorAbsent
        expr: absent(billet_replicas)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No allocator is running, or none is scraped
          description: Run `billet doctor`.
      - alert: BilletNotReady
        expr: agones_healthcheck_status{check="ready"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready"
          description: Its /ready says why, and so does `billet doctor`.
      - alert: BilletReplicasApart
        expr: min(billet_replicas) < count(billet_replicas)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The allocator's replicas do not all see each other
          description: They compete for servers, and a key can yield two. Open the gossip port between them, for TCP and UDP.
      - alert: BilletCertificateExpiring
        expr: >-
          min by (source, kind) (billet_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
          or min by (cluster) (billet_policy_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate for {{ or $labels.cluster $labels.source }} expires within 14 days, or has expired
          description: Issue it again with `billet trust`. Allocators load it without a restart.
      - alert: BilletCertificateUpdateBroken
        expr: max by (source) (billet_certificate_update_broken) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The latest certificates in {{ $labels.source }} cannot be used
          description: The last good ones serve until a restart. The allocator's log says what is wrong.
      - alert: BilletFleetShort
        expr: >-
          sum by (namespace, name) (max by (namespace, name, type) (agones_fleets_replicas_count{type=~"ready|reserved|allocated"}))
          < 0.8 * max by (namespace, name) (agones_fleets_replicas_count{type="desired"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Fleet {{ $labels.namespace }}/{{ $labels.name }} has under four fifths of its servers
          description: Its Ready condition says why. Run `kubectl describe fleet {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: BilletAutoscalerCannotScale
        expr: max by (namespace, name) (agones_fleet_autoscalers_able_to_scale) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: FleetAutoscaler {{ $labels.namespace }}/{{ $labels.name }} cannot scale
          description: Its Fleet is missing or its policy fails. Run `kubectl describe fleetautoscaler {{ $labels.name }} -n {{ $labels.namespace }}`.
      - alert: BilletFleetAtMaximum
        # A minimum limits an autoscaler too. It is the maximum when the replicas are no more than the servers in use and the spare ones wanted.
        expr: >-
          sum by (namespace, fleet_name) (rate(billet_fleet_requests_missed_total[5m])) > 0
          and max by (namespace, fleet_name) (agones_fleet_autoscalers_limited) == 1
          and (
            max by (namespace, fleet_name) (agones_fleet_autoscalers_desired_replicas_count)
            <= sum by (namespace, fleet_name) (max by (namespace, fleet_name, type) (
              agones_gameservers_count{type=~"Allocated|Reserved"} or billet_autoscaler_spare_servers))
            or max by (namespace, fleet_name) (agones_fleet_autoscalers_desired_replicas_count)
            >= max by (namespace, fleet_name) (agones_fleet_autoscalers_buffer_limits{type="max"})
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Fleet {{ $labels.namespace }}/{{ $labels.fleet_name }} is at its maximum, and requests for it get no server
          description: Raise its autoscaler's maximum, or give its requests another Fleet or region. `kubectl get fas -n {{ $labels.namespace }}` shows the demand.
  - name: billet-releases
    rules:
      - alert: BilletMatchesCrashing
        # The wait lets a FleetRollout deal with a bad canary first.
        expr: max by (namespace, fleet_name) (billet_fleet_matches_failing) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Matches of Fleet {{ $labels.namespace }}/{{ $labels.fleet_name }} keep crashing
          description: Its MatchesFailing condition names the last crash. Run `kubectl describe fleet {{ $labels.fleet_name }} -n {{ $labels.namespace }}`, and go back to the last good template if this one is new.
      - alert: BilletReleaseRolledBack
        expr: max by (namespace, fleet_name, release) (billet_rollout_phase{phase="RolledBack"}) == 1
        labels: {severity: warning}
        annotations:
          summary: Release {{ $labels.release }} of Fleet {{ $labels.namespace }}/{{ $labels.fleet_name }} was rolled back
          description: The last good release takes new matches, and later waves wait. Run `billet rollout status {{ $labels.fleet_name }} -n {{ $labels.namespace }}` for the cause, then apply a fixed template or the last good one.
      - alert: BilletReleaseStalled
        # A pause is somebody's choice. Looking back ten minutes keeps a controller's restart from starting the day again.
        expr: max by (namespace, fleet_name, release, phase) (max_over_time(billet_rollout_phase{phase=~"Waiting|Canary"}[10m])) == 1
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: Release {{ $labels.release }} of Fleet {{ $labels.namespace }}/{{ $labels.fleet_name }} has been in phase {{ $labels.phase }} for a day
          description: Run `billet rollout status {{ $labels.fleet_name }} -n {{ $labels.namespace }}` to see what it waits for. If the wait is meant, pause the release.
