package gameserverapi

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

func TestAnErrorCarriesRetryAfter(t *testing.T) {
	for header, want := range map[string]int{"7": 7, "": 0, "soon": 0, "99999999999": 0} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", header)
			http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
		}))
		t.Cleanup(server.Close)
		client, err := New(&rest.Config{Host: server.URL}, "default", "game")
		require.NoError(t, err)
		_, err = client.Get(t.Context())
		require.True(t, apierrors.IsTooManyRequests(err), err)
		seconds, _ := apierrors.SuggestsClientDelay(err)
		require.Equal(t, want, seconds, "Retry-After: %s", header)
	}
}
