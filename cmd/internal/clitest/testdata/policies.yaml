# Europe takes the traffic, and America stands by.
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: paris
  labels:
    topology.kubernetes.io/region: eu
spec:
  priority: 1
  weight: 60
  connectionInfo:
    clusterName: paris
    allocationEndpoints: [paris.example.com]
    namespace: default
---
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: warsaw
  labels:
    topology.kubernetes.io/region: eu
spec:
  priority: 1
  weight: 40
  connectionInfo:
    clusterName: warsaw
    allocationEndpoints: [warsaw.example.com]
    namespace: default
---
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: virginia
  annotations:
    billet.dev/timeout: 750ms
spec:
  priority: 2
  weight: 100
  connectionInfo:
    clusterName: virginia
    allocationEndpoints:
      - virginia.example.com:8443
    namespace: default
