//go:build chart

package chart

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// requireLevels makes requests with each account's own token, and reads from the replies which priority level served them.
func requireLevels(t *testing.T, cluster *sandbox.Cluster, allocator, sidecars string) {
	const server = "/apis/agones.dev/v1/namespaces/default/gameservers/any"
	for _, c := range []struct{ namespace, account, method, path, level string }{
		{"billet-system", "billet-allocator", http.MethodPatch, server, allocator},
		{"billet-system", "billet-allocator", http.MethodGet, "/apis/agones.dev/v1/gameservers", allocator},
		{"billet-system", "billet-allocator", http.MethodGet, "/api/v1/nodes", allocator},
		{"default", "agones-sdk", http.MethodPatch, server, sidecars},
		{"default", "agones-sdk", http.MethodGet, server, sidecars},
		{"billet-system", "billet-controller", http.MethodGet, server, "workload-low"},
	} {
		token, err := cluster.Core.CoreV1().ServiceAccounts(c.namespace).CreateToken(t.Context(), c.account,
			&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
		require.NoError(t, err)
		config := rest.CopyConfig(cluster.Config)
		config.BearerToken = token.Status.Token
		client, err := rest.HTTPClientFor(config)
		require.NoError(t, err)
		level, err := cluster.Core.FlowcontrolV1().PriorityLevelConfigurations().Get(t.Context(), c.level, metav1.GetOptions{})
		require.NoError(t, err)

		sandboxtest.Eventually(t, fmt.Sprintf("%+v", c), func() error {
			request, err := http.NewRequestWithContext(t.Context(), c.method, config.Host+c.path, http.NoBody)
			require.NoError(t, err)
			response, err := client.Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			if got := response.Header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID); got != string(level.UID) {
				return fmt.Errorf("the level with UID %q answered %s", got, response.Status)
			}
			return nil
		})
	}
}
