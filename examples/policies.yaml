# Three matches in four go to eu and one to us. asia takes over when both are full or down.
# Apply the same file in every region: each allocator serves the policy with its own --cluster-name locally.
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: eu
spec:
  priority: 1
  weight: 75
  connectionInfo: {clusterName: eu, namespace: default, allocationEndpoints: [eu.example.com]}
---
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: us
spec:
  priority: 1
  weight: 25
  connectionInfo: {clusterName: us, namespace: default, allocationEndpoints: [us.example.com]}
---
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: asia
  annotations:
    billet.dev/timeout: 2s
spec:
  priority: 2
  weight: 100
  connectionInfo: {clusterName: asia, namespace: default, allocationEndpoints: [asia.example.com]}
