package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestDoctorOnAccess(t *testing.T) {
	t.Parallel()
	f, eu, us := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

	allocator := deployment(namespace, "allocator", "--access-rules=/etc/billet/access/rules.yaml")
	pod := &allocator.Spec.Template.Spec
	pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "access", MountPath: "/etc/billet/access"}}
	pod.Volumes = []corev1.Volume{{Name: "access", VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "rules"}},
	}}}
	rules := &corev1.ConfigMap{ObjectMeta: named("rules"), Data: map[string]string{"rules.yaml": `rules:
- {identities: [open], namespaces: [team-a], verbs: [allocate]}
- {identities: [confined], namespaces: [team-b], targetNamespaces: [], verbs: [allocate]}
- {identities: [reader], namespaces: [team-c], verbs: [status]}
- {identities: [admin], namespaces: ["*"], verbs: ["*"]}`}}

	plain, err := f.PlainCertificate()
	require.NoError(t, err)
	migrated, sound := newPolicy(namespace, "migrated", 1, us.Endpoint.Addr()), newPolicy(namespace, "sound", 1, us.Endpoint.Addr())
	migrated.Spec.ConnectionInfo.SecretName, migrated.Spec.ConnectionInfo.Namespace = "plain", "team-b"
	create(t, eu.Cluster, allocator, rules, migrated, sound,
		secret(t, namespace, "allocator-tls", eu.TLSDir), &corev1.Secret{ObjectMeta: named("plain"), Data: plain.Files()})

	found := examine(sh, 3, "--peer-timeout 1m -n "+namespace+" --system-namespace "+namespace)
	found.are("Access", `warning|line 2, for "open"|/migrated leads to team-b`)
	found.are("Peers", `warning|/migrated|{identities: ["unnamed"], namespaces: ["team-b"], verbs: [peer]}`)
}
