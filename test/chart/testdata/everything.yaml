gameNamespaces: [default, games]
image: {registry: "registry.example.com:5000/billet/", tag: "1.2", pullSecrets: [registry]}
tls: {secret: identity, clientCASecrets: [callers]}
pod:
  nodeSelector: {pool: system}
  labels: {team: platform}
  annotations: {example.com/note: "a: b"}
  env: [{name: OTEL_SDK_DISABLED, value: "true"}]
allocator:
  accessRules:
    - {identities: [lobby-*], role: matchmaker, namespaces: [games], verbs: [allocate], rate: 200}
  extraArgs: [--take-back=false]
  service:
    annotations: {example.com/scheme: internal}
    nodePort: 30443
    externalTrafficPolicy: Local
    loadBalancerSourceRanges: [192.0.2.0/24]
controller:
  pod:
    tolerations: []
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
    topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}]
gameServers:
  leavingNodeTaints: [example.com/retiring, Maintenance]
  additionalPortRanges: {voice: [9000, 9100]}
  sidecarResources: {limits: {memory: 64Mi}}
  accountAnnotations: {example.com/role: game}
aggregatedAPI: {enabled: true, insecureSkipTLSVerify: true}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
flowControl: {enabled: true, allocatorShares: 80}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
grafanaDashboard: {enabled: true}
