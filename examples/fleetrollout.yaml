# Each new template of the Fleet goes to asia first, then to eu and us. One whose matches crash stops in asia.
# Apply the same file in every region, and follow a release with: billet rollout status udp-game --watch
# To try a bad build, give the Fleet's container env: [{name: CRASH_ON_PLAY, value: "true"}]
apiVersion: billet.dev/v1
kind: FleetRollout
metadata:
  name: udp-game
spec:
  fleetName: udp-game # the only required field
  waves: [[asia], [eu, us]] # clusterNames, as in policies.yaml; the fields below show their defaults
  steps: # in each region; after the last, the release gets every match
    - {share: 5%, matches: 20} # 5% of new matches, until 20 have passed
    - {share: 50%, matches: 100}
  maxFailureRate: 5% # of the release's matches may fail
  healthyAfter: 10m # a match passes when it ends cleanly, or has run this long
