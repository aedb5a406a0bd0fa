---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: billet-allocation-policies
  labels: {app.kubernetes.io/name: billet}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [multicluster.agones.dev]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [gameserverallocationpolicies]
  matchConditions:
    - name: new-or-changed
      expression: >-
        oldObject == null ||
        object.metadata.?annotations[?'billet.dev/timeout'] != oldObject.metadata.?annotations[?'billet.dev/timeout']
  variables:
    - name: timeout
      expression: object.metadata.?annotations[?'billet.dev/timeout'].orValue('').trim().lowerAscii()
  validations:
    - expression: >-
        variables.timeout == '' ||
        variables.timeout.matches('^[+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') && duration(variables.timeout) > duration('0s')
      message: 'metadata.annotations["billet.dev/timeout"]: give a positive duration with its unit, such as 750ms or 2s'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: billet-allocation-policies
  labels: {app.kubernetes.io/name: billet}
spec:
  policyName: billet-allocation-policies
  validationActions: [Deny]
