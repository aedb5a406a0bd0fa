package sandbox

import (
	"context"
	"fmt"
)

const gameNamespace = `
apiVersion: v1
kind: Namespace
metadata: {name: %[1]q}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: %[1]q}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agones-sdk, namespace: %[1]q}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: agones-sdk, namespace: %[1]q}
rules: [{apiGroups: [agones.dev], resources: [gameservers], verbs: [get, list, watch, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: agones-sdk, namespace: %[1]q}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agones-sdk}
subjects: [{kind: ServiceAccount, name: agones-sdk, namespace: %[1]q}]
`

// CreateNamespace makes a namespace fit for game servers: it has the accounts "default" and
// "agones-sdk", the second with a sidecar's permissions. The namespace may already exist.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	return c.Apply(ctx, fmt.Appendf(nil, gameNamespace, name))
}
