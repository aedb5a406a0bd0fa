package federation

import (
	"testing"

	"github.com/stretchr/testify/assert"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// These have what matters of Agones's CRDs: no status on a policy, no reason on a server, and no selectable fields.
const agonesShapedCRDs = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gameservers.agones.dev}
spec:
  group: agones.dev
  scope: Namespaced
  names: {kind: GameServer, plural: gameservers}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {
        spec: {type: object, x-kubernetes-preserve-unknown-fields: true},
        status: {type: object, properties: {
          state: {type: string}, address: {type: string}, nodeName: {type: string},
          ports: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gameserverallocationpolicies.multicluster.agones.dev}
spec:
  group: multicluster.agones.dev
  scope: Namespaced
  names: {kind: GameServerAllocationPolicy, plural: gameserverallocationpolicies}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {
        spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}
`

func TestTheAllocatorRunsOnAgonesCRDs(t *testing.T) {
	w := newWorld(t)
	w.cluster = sandboxtest.OwnCluster(t, sandbox.ClusterOptions{Manifest: []byte(agonesShapedCRDs)})
	entry, eu := w.region("entry", 0), w.region("eu", 3)
	entry.use(eu, 1)

	assert.Equal(t, nameOf(entry.mustAllocate(key("match"))), nameOf(entry.mustAllocate(key("match"))))
	eu.leaveMidWrite()
	eu.awaitCount(agonesv1.StateShutdown, 1)
	assert.Equal(t, 1, eu.count(agonesv1.StateAllocated))
	assert.True(t, entry.statusOf("eu").GetReady())
	assert.Empty(t, entry.stored("eu").Status.Conditions)
}
