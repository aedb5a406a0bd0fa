# This cluster's name in policies and in its identity, such as eu-west. The only required value.
clusterName: ""

# full:          controller, allocator and ping
# beside-agones: the allocator alone, on Agones's resources and controller
# entry-point:   the allocator alone, in a cluster with no game servers
mode: full

# Where Fleets and policies live. Each must exist.
gameNamespaces: [default]
# Also serve each namespace that has all of these labels, such as {billet.dev/games: "true"}, with no upgrade. Empty: no other.
gameNamespaceLabels: {}

# Refuse mode=full while Agones is live, and any upgrade that would cut off running servers. Turn it off if Helm's user may not
# read webhook configurations, or Deployments in agones-system. The controller looks for Agones either way.
checkCluster: true

image:
  # Where `make images` pushed billet and billet-sidecar. "localhost" suits images loaded onto the nodes.
  registry: localhost
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must be in the release's namespace and in each game namespace.
  pullSecrets: []

# debug, info, warn or error
logLevel: info

tls:
  # mutual: callers need a certificate. server: anyone may call, over TLS. none: anyone, in cleartext.
  mode: mutual
  # The Secret with this region's tls.crt, tls.key and ca.crt. Empty: allocator-tls, which may be created later.
  secret: ""
  # Secrets whose *.crt and *.pem entries sign trusted callers. Empty: the identity's ca.crt does.
  clientCASecrets: []
  # Mount the Secrets instead of reading them through the API. A change then waits for the kubelet, a minute or so.
  mount: false

# For the Pods of every component. The same key under a component's own `pod` replaces the one here.
pod:
  hostNetwork: false
  # Empty: ClusterFirstWithHostNet on the host's network, else ClusterFirst.
  dnsPolicy: ""
  priorityClassName: ""
  nodeSelector: {}
  tolerations:
    - {key: agones.dev/agones-system, operator: Equal, value: "true", effect: NoExecute}
  # Empty: prefer nodes labelled agones.dev/agones-system=true.
  affinity: {}
  # Empty: prefer different nodes and zones.
  topologySpreadConstraints: []
  labels: {}
  annotations: {}
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: []

allocator:
  replicas: 3
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # gRPC and REST share `api`, unless you add `rest` here and service.rest below. Only replicas call `gossip` and `replica`.
  ports: {api: 8443, aggregated: 8444, health: 8445, gossip: 8446, replica: 8447, console: 8452}
  # The read-only page. It listens on loopback, so reach it with kubectl port-forward.
  console: true
  # One log line for each allocation, which `billet why` reads.
  logAllocations: true
  # The HTTP status, and so the gRPC code, of "no server" on the Agones API.
  unallocatedStatusCode: 429
  # A Service also takes nodePort, appProtocol, clusterIP, ipFamilyPolicy, ipFamilies, loadBalancerClass, loadBalancerIP,
  # loadBalancerSourceRanges and externalTrafficPolicy. This one takes rest: {port, nodePort, appProtocol}, with ports.rest.
  service: {name: billet-allocator, type: LoadBalancer, port: 443, annotations: {}}
  # How long a stopping replica goes on serving, so that load balancers see it leave.
  shutdownSeconds: 15
  # Who may do what. Empty: any trusted caller may do anything, though a matchmaker never acts as a region.
  #   - {identities: [lobby-*], role: matchmaker, namespaces: [default], targetNamespaces: [], verbs: [allocate], rate: 200}
  #   - {identities: ["*"], role: region, namespaces: ["*"], verbs: ["*"]}
  accessRules: []
  # Renaming it in an upgrade cuts off the old replicas while they still serve. Drain the region first; see docs/install.md.
  serviceAccount: {name: billet-allocator, annotations: {}}
  # See `billet allocator --help`.
  extraArgs: []
  pod: {}

controller:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  ports: {health: 8448}
  # Renaming it in an upgrade cuts off the old replicas while they still serve. Drain the region first; see docs/install.md.
  serviceAccount: {name: billet-controller, annotations: {}}
  # See `billet controller --help`.
  extraArgs: []
  pod: {}

ping:
  # 0 leaves ping out, with its Services.
  replicas: 2
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  ports: {http: 8449, udp: 8450, health: 8451}
  httpService: {name: billet-ping-http, type: LoadBalancer, port: 80, annotations: {}}
  udpService: {name: billet-ping-udp, type: LoadBalancer, port: 50000, annotations: {}}
  serviceAccount: {name: billet-ping, annotations: {}}
  # See `billet ping --help`.
  extraArgs: []
  pod: {}

gameServers:
  # The host ports to hand out. Open them in the nodes' firewall.
  minPort: 7000
  maxPort: 8000
  # By name, such as voice: [9000, 9100].
  additionalPortRanges: {}
  # generic, or gke-autopilot, where the platform picks the host ports. It is not detected.
  cloudProduct: generic
  # The types of Node address to give players, best first. Empty: [ExternalDNS, ExternalIP, InternalDNS, InternalIP].
  # Also ExternalIPv4, ExternalIPv6, InternalIPv4, InternalIPv6 and Hostname. A Node's billet.dev/address annotation overrides them.
  addressTypes: []
  sidecarResources:
    requests: {cpu: 30m, memory: 32Mi}
  # The service account of game Pods that name none. An admission policy confines it to each Pod's own GameServer.
  accountName: agones-sdk
  # For that account, such as a cloud's workload identity.
  accountAnnotations: {}
  # More for one namespace's account, which outrank those. By namespace, such as games: {example.com/role: games}.
  accountAnnotationsByNamespace: {}
  # Keys of more taints that announce a Node's removal, such as example.com/retiring. Its servers are offered last, and
  # idle ones are replaced. Already known: a cordon, the cluster autoscaler, Karpenter, and AWS's and Google's spot notices.
  leavingNodeTaints: []

# GameServerAllocation through the Kubernetes API. The API server must be able to reach the allocator's Pods.
aggregatedAPI:
  enabled: false
  # It has a certificate of its own. Setting any value below makes it use the allocator's identity instead.
  # That identity's CA, in PEM. The identity must name billet-aggregated-api.<namespace>.svc.
  caBundle: ""
  # Instead of caBundle: the API server does not check who answers.
  insecureSkipTLSVerify: false
  # Instead of caBundle: cert-manager.io/inject-ca-from.
  annotations: {}

# Closes every port but the public ones and /metrics to all except the allocator's replicas.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may read /metrics. Empty: anyone.
  metricsFrom: []

# Gives the allocator and the sidecars a priority level each in the API server, so that neither can crowd out the other.
flowControl:
  enabled: false
  # Each level's part of the API server's concurrency. Kubernetes's own levels have 245 shares in all.
  allocatorShares: 60
  sidecarShares: 100

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The alerts in files/alerts.yaml. Needs the Prometheus operator.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap that holds files/dashboard.json. Grafana's sidecar finds it by the label.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
