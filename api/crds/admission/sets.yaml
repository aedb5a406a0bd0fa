---
# A set's template is fixed. Typed clients write the same template in different ways ("health: {}",
# "cpu: 500m" for 0.5) and CEL cannot recurse, so this compares the fields below with unset read as zero.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: billet-sets
  labels: {app.kubernetes.io/name: billet}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [UPDATE], resources: [gameserversets]}
  matchConditions:
    - name: template-rewritten
      expression: object.spec.template != oldObject.spec.template
  variables:
    - name: versions
      expression: >-
        [dyn(oldObject.spec.template), dyn(object.spec.template)].map(t, {
          'metadata.labels': dyn(t.?metadata.?labels.orValue({})),
          'metadata.annotations': dyn(t.?metadata.?annotations.orValue({})),
          'spec.container': dyn(t.spec.?container.orValue('')),
          'spec.scheduling': dyn(t.spec.?scheduling.orValue('')),
          'spec.ports': dyn(t.spec.?ports.orValue([]).map(p, p.transformMap(k, v, v != '' && v != 0, v))),
          'spec.health': dyn(t.spec.?health.orValue({}).transformMap(k, v, v != false && v != 0, v)),
          'spec.sdkServer': dyn(t.spec.?sdkServer.orValue({}).transformMap(k, v, v != '' && v != 0, v)),
          'spec.counters': dyn(t.spec.?counters.orValue({})),
          'spec.lists': dyn(t.spec.?lists.orValue({})),
          'spec.eviction': dyn(t.spec.?eviction.?safe.orValue('')),
          'spec.template.metadata.labels': dyn(t.spec.template.?metadata.?labels.orValue({})),
          'spec.template.metadata.annotations': dyn(t.spec.template.?metadata.?annotations.orValue({})),
          'spec.template.spec.nodeSelector': dyn(t.spec.template.?spec.?nodeSelector.orValue({})),
          'spec.template.spec.serviceAccountName': dyn(t.spec.template.?spec.?serviceAccountName.orValue('')),
          'spec.template.spec.containers': dyn(['containers', 'initContainers'].map(list,
            t.spec.template.?spec[?list].orValue([]).map(c, [
              dyn(['name', 'image'].map(k, dyn(c)[?k].orValue(''))),
              dyn(['command', 'args'].map(k, dyn(c)[?k].orValue([]))),
              dyn(dyn(c).?env.orValue([]).map(e, ['name', 'value'].map(k, dyn(e)[?k].orValue(''))))
            ])))
        })
    - name: changed
      expression: variables.versions[0].filter(path, variables.versions[0][path] != variables.versions[1][path])
  validations:
    - expression: size(variables.changed) == 0
      messageExpression: >-
        'spec.template.' + variables.changed[0] + ': the template of a GameServerSet cannot change; edit its Fleet, or create another set'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: billet-sets
  labels: {app.kubernetes.io/name: billet}
spec:
  policyName: billet-sets
  validationActions: [Deny]
