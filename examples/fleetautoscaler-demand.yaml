# As many spare servers as the requests from every region call for.
# To see what it would miss and cost: billet simulate -f examples/fleetautoscaler-demand.yaml
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: udp-game-demand
spec:
  fleetName: udp-game
  policy:
    type: Demand
    demand:
      maxReplicas: 500 # the only required field; the rest show their defaults
      minReplicas: 0
      missRate: 0.1% # of the requests may find no Ready server here
      idleAfter: 15m # with no demand for this long, go to minReplicas
      standby: 0% # of the demand that has this cluster as second choice
