USER-SUPPLIED VALUES:
agones:
  allocator:
    apiServerQPS: 800
    disableMTLS: false
    generateTLS: false
    logLevel: warn
    nodeSelector:
      pool: system
    remoteAllocationTimeout: 5s
    replicas: 5
    service:
      annotations:
        example.com/internal: true
      clusterIP: 10.0.0.44
      grpc:
        appProtocol: kubernetes.io/h2c
        nodePort: 0
        port: 443
        targetPort: 8444
      http:
        nodePort: 30444
        port: 8443
        targetPort: 9443
        unallocatedStatusCode: 503
      ipFamilies:
      - IPv4
      ipFamilyPolicy: PreferDualStack
      loadBalancerIP: 192.0.2.7
    tlsKey: |
      -----BEGIN PRIVATE KEY-----
      bm90IGEga2V5
      -----END PRIVATE KEY-----
  cloudProduct: generic
  controller:
    logLevel: Debug
    numWorkers: 200
    resources:
      limits:
        memory: 1Gi
    tolerations: []
  featureGates: PlayerTracking=true
  image:
    controller:
      pullSecret: registry
    sdk:
      cpuLimit: 0
      cpuRequest: 50m
      memoryLimit: 64Mi
    tag: 1.60.0
  metrics:
    serviceMonitor:
      enabled: true
  ping:
    http:
      response: pong
    udp:
      expose: false
      rateLimit: 40
  requireDedicatedNodes: true
  serviceaccount:
    allocator:
      annotations:
        example.com/role: allocate
      name: finder
    sdk:
      annotations:
        games:
          example.com/role: game
      name: game
gameservers:
  additionalPortRanges:
    voice:
    - 9000
    - 9100
  maxPort: 7500
  namespaces:
  - default
  - games
