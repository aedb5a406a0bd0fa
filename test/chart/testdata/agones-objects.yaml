# What Agones would have stored. Each object but "good" has something that a migration would break.
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: good}
spec:
  replicas: 2
  scheduling: Packed
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}
  template:
    metadata: {creationTimestamp: null, labels: {mode: duel}}
    spec:
      health: {}
      sdkServer: {}
      players: {initialCapacity: 10}
      ports: [{name: default, containerPort: 7654}]
      template: {spec: {containers: [{name: game, image: game, resources: {requests: {cpu: 20m}, limits: {cpu: 1}}}]}}
---
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: voice}
spec:
  template:
    spec:
      ports: [{name: default, containerPort: 7654, range: voice}]
      template: {spec: {serviceAccountName: own, containers: [{name: game, image: game}]}}
---
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: big, namespace: forgotten}
spec:
  template:
    spec:
      lists: {players: {capacity: 5000}}
      template: {spec: {containers: [{name: game, image: game}]}}
---
apiVersion: agones.dev/v1
kind: GameServerSet
metadata: {name: windows}
spec:
  replicas: 1
  template:
    spec:
      template: {spec: {nodeSelector: {kubernetes.io/os: windows}, containers: [{name: game, image: game}]}}
---
apiVersion: agones.dev/v1
kind: GameServer
metadata: {name: unquoted, labels: {admitted: "true"}}
spec:
  template: {spec: {containers: [{name: game, image: game, env: [{name: PORT, value: 7777}]}]}}
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {name: good}
spec:
  fleetName: good
  policy: {type: Buffer, buffer: {bufferSize: 2, minReplicas: 0, maxReplicas: 10}}
  sync: {type: FixedInterval, fixedInterval: {seconds: 30}}
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {name: nightly}
spec:
  fleetName: voice
  policy:
    type: Schedule
    schedule:
      activePeriod: {startCron: "@every 1h", duration: 10m}
      policy: {type: Buffer, buffer: {bufferSize: 2, maxReplicas: 10}}
---
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata: {name: us}
spec:
  priority: 1
  weight: 100
  connectionInfo: {clusterName: us, namespace: default, allocationEndpoints: [us.example.com], secretName: gone}
