gameNamespaces: [default, games]
allocator:
  unallocatedStatusCode: 503
  ports: {rest: 9443}
  serviceAccount: {name: finder, annotations: {example.com/role: allocate}}
  service:
    appProtocol: kubernetes.io/h2c
    clusterIP: 10.0.0.44
    ipFamilyPolicy: PreferDualStack
    ipFamilies: [IPv4]
    rest: {port: 8443, nodePort: 30444, appProtocol: https}
controller:
  serviceAccount: {name: runner}
gameServers:
  accountName: game
  accountAnnotations: {example.com/role: any, example.com/team: red}
  accountAnnotationsByNamespace: {games: {example.com/role: games}}
networkPolicy: {enabled: true}
flowControl: {enabled: true}
