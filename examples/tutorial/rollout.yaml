# Each new version of the Fleet goes to eu-north first, and there to half of the new matches. See docs/tutorial.md.
apiVersion: billet.dev/v1
kind: FleetRollout
metadata:
  name: game
spec:
  fleetName: game
  waves: [[eu-north], [eu-west, us-east]]
  steps: [{share: 50%, matches: 10}]
