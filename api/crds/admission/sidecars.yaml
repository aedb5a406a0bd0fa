---
# RBAC lets a sidecar patch every GameServer in its namespace. This confines it to its own, and to what
# the SDK can change. Anyone else's update costs one comparison of the user's name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: billet-sidecars
  labels: {app.kubernetes.io/name: billet}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [UPDATE], resources: [gameservers]}
  matchConditions:
    - name: sidecar-account
      expression: >-
        request.userInfo.username.endsWith(':agones-sdk') && request.userInfo.username.startsWith('system:serviceaccount:')
  variables:
    - name: versions
      expression: "[dyn(oldObject), dyn(object)]"
    # The parts of each version that a sidecar must leave alone, by path. Sidecars that Agones started
    # also write the ready-container-id annotation.
    - name: fixed
      expression: >-
        variables.versions.map(v, {
          'spec': dyn(v.spec),
          'metadata.finalizers': dyn(v.metadata.?finalizers.orValue([])),
          'metadata.ownerReferences': dyn(v.metadata.?ownerReferences.orValue([])),
          'metadata.labels': dyn(v.metadata.?labels.orValue({}).transformMap(k, x, !k.startsWith('agones.dev/sdk-'), x)),
          'metadata.annotations': dyn(v.metadata.?annotations.orValue({}).transformMap(k, x, !k.startsWith('agones.dev/sdk-') &&
            !(k in ['agones.dev/last-allocated', 'agones.dev/ready-container-id', 'billet.dev/claim', 'billet.dev/sdk-write']), x)),
          'status': dyn(v.?status.orValue({}).transformMap(k, x,
            !(k in ['state', 'reservedUntil', 'counters', 'lists', 'reason', 'message', 'players', 'immutableReplicas']), x))
        })
    - name: changed
      expression: variables.fixed[0].filter(path, variables.fixed[0][path] != variables.fixed[1][path])
    - name: states
      expression: variables.versions.map(v, v.?status.?state.orValue(''))
  validations:
    - expression: >-
        request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':agones-sdk' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-name'].orValue([]) == [request.name]
      reason: Forbidden
      message: a sidecar may change only the GameServer of the Pod that its token is bound to
    - expression: size(variables.changed) == 0
      reason: Forbidden
      messageExpression: "variables.changed[0] + ': a sidecar may change only what the SDK can'"
    - expression: variables.states[1] == variables.states[0] || variables.states[1] in ['RequestReady', 'Ready', 'Reserved', 'Allocated', 'Shutdown', 'Unhealthy']
      reason: Forbidden
      message: "status.state: a sidecar may set only RequestReady, Ready, Reserved, Allocated, Shutdown or Unhealthy"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: billet-sidecars
  labels: {app.kubernetes.io/name: billet}
spec:
  policyName: billet-sidecars
  validationActions: [Deny]
