# Under Agones's own names.
agones:
  controller:
    replicas: 1
  allocator:
    service:
      grpc: {port: 443, targetPort: 8443}
      http: {port: 443, targetPort: 8443}
  serviceaccount:
    sdk:
      name: agones-sdk
      # By namespace.
      annotations:
        default: {example.com/role: game}
gameservers:
  namespaces: [default]
