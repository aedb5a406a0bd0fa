package apiclient

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	clientmetrics "k8s.io/client-go/tools/metrics"
)

// reports are what a client told client-go's metrics.
type reports []string

func (r *reports) Increment(_ context.Context, code, verb, host string) {
	*r = append(*r, code, verb, host)
}

func (r *reports) Observe(_ context.Context, verb string, template url.URL, _ time.Duration) {
	*r = append(*r, verb, template.Path)
}

func TestAPatchIsSentAndMeasuredAsARestRequestIs(t *testing.T) {
	var reported reports
	results, latencies := clientmetrics.RequestResult, clientmetrics.RequestLatency
	t.Cleanup(func() { clientmetrics.RequestResult, clientmetrics.RequestLatency = results, latencies })
	clientmetrics.RequestResult, clientmetrics.RequestLatency = &reported, &reported

	received := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Content-Length")
		received <- fmt.Sprint(r.Method, r.RequestURI, r.Header)
		fmt.Fprint(w, serverJSON)
	}))
	defer server.Close()
	for _, prefix := range []string{"", "/", "/clusters/eu", "/clusters/eu west/"} { // a proxy may serve a cluster under a path
		client, err := New(&rest.Config{Host: server.URL + prefix, BearerToken: "token", Impersonate: rest.ImpersonationConfig{UserName: "u"}})
		require.NoError(t, err)
		reported = nil
		_, err = client.request(http.MethodPatch, GameServers, serverName.Namespace).Name(serverName.Name).
			Param("fieldValidation", "Ignore").Param("fieldManager", component).
			SetHeader("Content-Type", "application/merge-patch+json").Body([]byte("{}")).DoRaw(t.Context())
		require.NoError(t, err)
		wantRequest, wantReports := <-received, reported

		reported = nil
		require.NoError(t, patchServer(t.Context(), client))
		assert.Equal(t, wantRequest, <-received)
		assert.Equal(t, wantReports, reported)
	}
}
