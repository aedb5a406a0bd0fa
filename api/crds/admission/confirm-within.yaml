---
# The value and place of billet.dev/confirm-within. Updates of GameServers are not matched, since every allocation is one.
# Only what a write changes is judged, so whatever is stored can still be scaled and deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: billet-confirm-within
  labels: {app.kubernetes.io/name: billet}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [CREATE], resources: [gameservers]}
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [fleets, gameserversets]}
  matchConditions:
    - name: written-by-a-person
      expression: >-
        !dyn(object.metadata).?ownerReferences.orValue([]).exists(o,
          o.apiVersion == 'agones.dev/v1' && o.kind in ['Fleet', 'GameServerSet'])
  variables:
    - name: nested
      expression: request.kind.kind != 'GameServer'
    - name: at
      expression: "(variables.nested ? 'spec.template.' : '') + 'metadata.annotations'"
    # Each list below has the new version's value, and then the old one's.
    - name: versions
      expression: "[dyn(object), oldObject == null ? dyn({}) : dyn(oldObject)]"
    - name: ownAnnotation
      expression: variables.versions.map(v, v.?metadata.?annotations[?'billet.dev/confirm-within'])
    - name: ownLabel
      expression: variables.versions.map(v, v.?metadata.?labels[?'billet.dev/confirm-within'])
    - name: window
      expression: >-
        variables.versions.map(v, (variables.nested ? v.?spec.?template.orValue({}) : v).?metadata.?annotations[?'billet.dev/confirm-within'])
    - name: text
      expression: string(variables.window[0].orValue('')).trim().lowerAscii()
    # duration() fails on a wrong shape and on a huge number, and its error names no field.
    - name: readable
      expression: >-
        variables.text.matches('^[+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$') &&
        !variables.text.matches('(^|[^.0-9])0*[1-9]([0-9]{13}|[0-9]{4,}([.][0-9]*)?[hms]($|[0-9.]))')
  validations:
    - expression: >-
        !variables.window[0].hasValue() || variables.window[0] == variables.window[1] ||
        variables.readable && duration(variables.text) >= duration('1s') && duration(variables.text) <= duration('1h')
      messageExpression: >-
        variables.at + '["billet.dev/confirm-within"]: ' + (size(variables.text) > 40 ? 'the value' : strings.quote(variables.text)) +
        ' is not a duration from 1s to 1h; give one with its unit, such as 90s or 2m, or remove the annotation'
    # A copy of the template's value misleads nobody, and tools that annotate every level make one.
    - expression: "!variables.ownAnnotation[0].hasValue() || variables.ownAnnotation[0] in [variables.ownAnnotation[1], variables.window[0]]"
      messageExpression: >-
        'metadata.annotations["billet.dev/confirm-within"]: has no effect here; move it to ' + variables.at
    - expression: "!variables.ownLabel[0].hasValue() || variables.ownLabel[0] == variables.ownLabel[1]"
      messageExpression: >-
        'metadata.labels["billet.dev/confirm-within"]: has no effect here; move it to ' + variables.at
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: billet-confirm-within
  labels: {app.kubernetes.io/name: billet}
spec:
  policyName: billet-confirm-within
  validationActions: [Deny]
---
# Tells whoever sets or changes billet.dev/confirm-within what it does to a game that was not written for it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: billet-confirm-within-warning
  labels: {app.kubernetes.io/name: billet}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [CREATE], resources: [gameservers]}
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [fleets, gameserversets]}
  matchConditions:
    - name: written-by-a-person
      expression: >-
        !dyn(object.metadata).?ownerReferences.orValue([]).exists(o,
          o.apiVersion == 'agones.dev/v1' && o.kind in ['Fleet', 'GameServerSet'])
  variables:
    - name: window
      expression: >-
        [dyn(object), oldObject == null ? dyn({}) : dyn(oldObject)].map(v,
          (request.kind.kind != 'GameServer' ? v.?spec.?template.orValue({}) : v).?metadata.?annotations[?'billet.dev/confirm-within'])
  validations:
    - expression: "!variables.window[0].hasValue() || variables.window[0] == variables.window[1]"
      message: >-
        this is a warning, not a refusal: with billet.dev/confirm-within, a game that does not call SDK Allocate in time
        after each allocation is shut down, with any players on it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: billet-confirm-within-warning
  labels: {app.kubernetes.io/name: billet}
spec:
  policyName: billet-confirm-within-warning
  validationActions: [Warn]
