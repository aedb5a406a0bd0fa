package takeback

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/billet-project/billet/api/claim"
)

// versionOne is what running installations have stored. It must always open.
const versionOne = `{"v":1,"destination":{"policyNamespace":"games","cluster":"us","endpoints":["us.example:443"],` +
	`"namespace":"live","secretName":"to-us","serverCa":"Q0E=","sender":"eu"},"duties":[{"attempt":"AQAAAAAAAAAAAAAAAAAAAA",` +
	`"expiresAt":1700000000123,"notBefore":"2023-11-14T22:13:20Z","superseded":"AgAAAAAAAAAAAAAAAAAAAA"}]}`

func TestStoredFormat(t *testing.T) {
	want := stored{
		Version: 1,
		Destination: Destination{
			PolicyNamespace: "games", Cluster: "us", Endpoints: []string{"us.example:443"},
			Namespace: "live", SecretName: "to-us", ServerCA: []byte("CA"), Sender: "eu",
		},
		Items: []Item{{Attempt: claim.ID{1}, ExpiresAt: 1700000000123, NotBefore: time.Unix(1700000000, 0).UTC(), Superseded: claim.ID{2}}},
	}
	got, err := decode(&corev1.ConfigMap{Data: map[string]string{"batch.json": versionOne}})
	require.NoError(t, err)
	assert.Equal(t, want, got)

	written := encode("name", want.Destination, want.Items)
	assert.JSONEq(t, versionOne, written.Data["batch.json"])
	assert.Contains(t, written.Labels, "billet.dev/take-back")

	_, err = decode(&corev1.ConfigMap{Data: map[string]string{"batch.json": `{"v":2}`}})
	require.ErrorContains(t, err, "version 2")
}
