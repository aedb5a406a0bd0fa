# A Fleet with no servers, and an autoscaler that starts them where they are wanted. See docs/tutorial.md.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: ranked
spec:
  replicas: 0
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      template:
        spec:
          containers: [{name: game, image: billet-udp-game}]
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: ranked
spec:
  fleetName: ranked
  policy:
    type: Demand
    demand:
      maxReplicas: 5
      idleAfter: 1m # with no request for this long, it keeps no spare server
