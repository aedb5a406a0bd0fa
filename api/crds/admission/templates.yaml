---
# The rules for a GameServer's spec, wherever it is written. They are a policy and not part of the CRD
# because a CRD's rules would run on every update, and so on every allocation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: billet-templates
  labels: {app.kubernetes.io/name: billet}
spec:
  # A rule cannot be evaluated on a raw Pod template of the wrong shape. billet-pod-types refuses
  # that and names the field, which says more than CEL's error would.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [CREATE], resources: [gameservers]}
      - {apiGroups: [agones.dev], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [fleets, gameserversets]}
  matchConditions:
    # An owner's template was checked already, and the controller's copies have their ports assigned.
    - name: written-by-a-person
      expression: >-
        !dyn(object.metadata).?ownerReferences.orValue([]).exists(o,
          o.apiVersion == 'agones.dev/v1' && o.kind in ['Fleet', 'GameServerSet'])
    # What is stored can always be scaled, labelled and deleted.
    - name: new-or-changed
      expression: >-
        oldObject == null || object.spec.template != oldObject.spec.template ||
        dyn(object.spec).?allocationOverflow != dyn(oldObject.spec).?allocationOverflow
  variables:
    - name: nested
      expression: request.kind.kind != 'GameServer'
    - name: server
      expression: "variables.nested ? dyn(object.spec.template) : dyn(object)"
    - name: at
      expression: "variables.nested ? 'spec.template.' : ''"
    - name: ports
      expression: variables.server.spec.?ports.orValue([])
    - name: policies
      expression: "variables.ports.map(p, p.?portPolicy.orValue('') == '' ? 'Dynamic' : string(p.portPolicy))"
    - name: devAddress
      expression: variables.server.?metadata.?annotations[?'agones.dev/dev-address']
    - name: pod
      expression: variables.server.spec.template.?spec.orValue({})
    - name: containers
      expression: variables.pod.?containers.orValue([]).map(c, c.?name.orValue(''))
    - name: sidecars
      expression: variables.pod.?initContainers.orValue([]).filter(c, c.?restartPolicy.orValue('') == 'Always').map(c, c.name)
    - name: game
      expression: variables.server.spec.?container.orValue('')
    # The labels and annotations that are copied to other objects, by path.
    - name: copied
      expression: >-
        !variables.nested ? {'spec.template.metadata': dyn(variables.server.spec.template.?metadata.orValue({}))} : {
          'spec.template.metadata': dyn(variables.server.?metadata.orValue({})),
          'spec.template.spec.template.metadata': dyn(variables.server.spec.template.?metadata.orValue({})),
          'spec.allocationOverflow': dyn(dyn(object.spec).?allocationOverflow.orValue({}))
        }

    # Each variable below holds faults, one a line, written "field: cause and cure".
    - name: containerFaults
      expression: >-
        variables.devAddress.hasValue() ? '' :
        size(variables.containers) == 0 ? 'spec.template.spec.containers: add the game container' :
        size(variables.containers) == 1 ? '' :
        variables.game == '' ? 'spec.container: required when the Pod has several containers; name the game container' :
        !(variables.game in variables.containers) ? 'spec.container: no container is named ' + strings.quote(variables.game) :
        ''
    - name: nameFaults
      expression: >-
        (size(variables.containers) == 1 ? variables.containers : [variables.game])
          .filter(name, !variables.devAddress.hasValue() && format.dns1123Label().validate(name).hasValue())
          .map(name, (size(variables.containers) == 1 ? 'spec.template.spec.containers[0].name: ' : 'spec.container: ') +
            strings.quote(name) + ' is not a DNS label; use at most 63 lower-case letters, digits and hyphens').join()
    - name: portFaults
      expression: >-
        variables.ports.transformList(i, p, [
          variables.devAddress.hasValue() ? (
            variables.policies[i] != 'Static' ? 'portPolicy: must be Static on a development server' :
            p.?hostPort.orValue(0) == 0 ? 'hostPort: required on a development server' : '') :
          variables.policies[i] in ['Dynamic', 'Static'] && p.?containerPort.orValue(0) == 0 ?
            'containerPort: required with portPolicy ' + variables.policies[i] :
          variables.policies[i] == 'Passthrough' && p.?containerPort.orValue(0) != 0 ?
            'containerPort: leave it out with portPolicy Passthrough, which makes it equal the host port' :
          variables.policies[i] in ['Dynamic', 'Passthrough'] && p.?hostPort.orValue(0) != 0 ?
            'hostPort: is assigned with portPolicy ' + variables.policies[i] + '; leave it out or use Static' :
          p.?container.orValue('') != '' && !(p.container in variables.containers) && !(p.container in variables.sidecars) ?
            'container: no container is named ' + strings.quote(p.container) : ''
        ].filter(fault, fault != '').map(fault, 'spec.ports[' + string(i) + '].' + fault + '\n').join()).join()
    - name: resourceFaults
      expression: >-
        ['containers', 'initContainers'].map(list, variables.pod[?list].orValue([]).transformList(i, c,
          ['requests', 'limits'].map(side, dyn(c).?resources[?side].orValue({}).transformList(name, q, [
            sign(quantity(string(dyn(q)))) < 0 ? 'must not be negative' :
            side == 'requests' && dyn(c).resources.?limits[?name].hasValue() &&
              quantity(string(dyn(q))).isGreaterThan(quantity(string(dyn(c).resources.limits[name]))) ?
              'must not exceed the limit of ' + string(dyn(c).resources.limits[name]) : ''
          ].filter(fault, fault != '').map(fault,
            'spec.template.spec.' + list + '[' + string(i) + '].resources.' + side + '[' + string(dyn(name)) + ']: ' + fault + '\n'
          ).join()).join()).join()).join()).join()
    - name: keyFaults
      expression: >-
        variables.copied.transformList(path, m, ['labels', 'annotations'].map(side, m[?side].orValue({}).transformList(key, value, [
          key == 'billet.dev/confirm-within' ? (variables.nested && path == 'spec.template.metadata' && side == 'annotations' ? '' :
            'has no effect here; move it to ' + variables.at + 'metadata.annotations') :
          key.startsWith('billet.dev/') ?
            'keys under billet.dev/ are kept by Billet itself; use another prefix, or check the spelling of billet.dev/confirm-within' :
          format.qualifiedName().validate(side == 'labels' ? key : key.lowerAscii()).hasValue() ?
            'not a valid key; use an optional DNS prefix and "/", then at most 63 letters, digits, "-", "_" and "."' :
          side == 'labels' && format.labelValue().validate(value).hasValue() ?
            'not a valid label value; use at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end' : ''
        ].filter(fault, fault != '').map(fault, path + '.' + side + '[' + strings.quote(key) + ']: ' + fault + '\n'
        ).join()).join()).join()).join()
    - name: sizeFaults
      expression: >-
        variables.copied.transformList(path, m,
          m.?annotations.orValue({}).transformList(key, value, size(bytes(key)) + size(bytes(value))).sum() > 262144,
          path + '.annotations: must total at most 256 KiB\n').join()
  validations:
    - expression: "!variables.devAddress.hasValue() || isIP(variables.devAddress.value())"
      messageExpression: >-
        variables.at + 'metadata.annotations["agones.dev/dev-address"]: must be an IP address'
    - expression: variables.containerFaults == ''
      messageExpression: variables.at + variables.containerFaults.split('\n')[0]
    - expression: variables.nameFaults == ''
      messageExpression: variables.at + variables.nameFaults.split('\n')[0]
    - expression: variables.portFaults == ''
      messageExpression: variables.at + variables.portFaults.split('\n')[0]
    - expression: variables.resourceFaults == ''
      messageExpression: variables.at + variables.resourceFaults.split('\n')[0]
    - expression: variables.keyFaults == ''
      messageExpression: variables.keyFaults.split('\n')[0]
    - expression: variables.sizeFaults == ''
      messageExpression: variables.sizeFaults.split('\n')[0]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: billet-templates
  labels: {app.kubernetes.io/name: billet}
spec:
  policyName: billet-templates
  validationActions: [Deny]
