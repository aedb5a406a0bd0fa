# Servers that each hold ten players, with 25 seats always free across the Fleet.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: lobby
spec:
  template:
    spec:
      ports:
        - name: game
          containerPort: 7654
      lists:
        players: {capacity: 10}
      template:
        spec:
          containers:
            - name: game
              image: billet-udp-game
              imagePullPolicy: IfNotPresent
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: lobby
spec:
  fleetName: lobby
  policy:
    type: List
    list: {key: players, bufferSize: 25, maxCapacity: 1000}
