package gameserverapi

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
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

func TestGetNeedsOnlyTheVerbsOfAgonessRole(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("fieldSelector") {
		case "metadata.name=game":
			_, _ = w.Write([]byte(`{"items": [{"status": {"state": "Allocated"}}]}`))
		case "metadata.name=gone":
			_, _ = w.Write([]byte(`{"items": []}`))
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	t.Cleanup(server.Close)
	get := func(name string) (*agonesv1.GameServer, error) {
		client, err := New(&rest.Config{Host: server.URL}, "default", name)
		require.NoError(t, err)
		return client.Get(t.Context())
	}
	found, err := get("game")
	require.NoError(t, err)
	require.Equal(t, agonesv1.StateAllocated, found.Status.State)
	_, err = get("gone")
	require.True(t, apierrors.IsNotFound(err), err)
	_, err = get("denied")
	require.True(t, apierrors.IsForbidden(err), err)
}
