package peers

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/billet-project/billet/api/allocation"
)

func TestAProxysRefusalIsNotStockAgones(t *testing.T) {
	agones := grpc.NewServer()
	allocation.RegisterAllocationServiceServer(agones, &farSide{})
	for name, tc := range map[string]struct {
		proxy http.HandlerFunc
		cause string
	}{
		"no route":  {http.NotFound, "404"},
		"forbidden": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }, "403"},
		"no route, said in gRPC": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set("Grpc-Status", "12")
		}, "Unimplemented"},
		"routes only the Agones service": {func(w http.ResponseWriter, r *http.Request) {
			if strings.HasPrefix(r.URL.Path, "/allocation.AllocationService/") {
				agones.ServeHTTP(w, r)
			} else {
				http.NotFound(w, r)
			}
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := httptest.NewUnstartedServer(tc.proxy)
			proxy.EnableHTTP2 = true
			proxy.StartTLS()
			t.Cleanup(proxy.Close)
			roots := proxy.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
			conn := Dial(ConnConfig{
				Endpoint: proxy.Listener.Addr().String(), TLS: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
				OnChange: func() {}, Logger: slog.New(slog.DiscardHandler),
			})
			t.Cleanup(conn.Close)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				view := conn.View()
				assert.Equal(t, tc.cause == "", view.Phase == Up && view.agonesOnly)
				assert.Contains(t, view.Fault.Cause, tc.cause)
				assert.Equal(t, tc.cause != "", strings.Contains(view.Fault.Cure, "the proxy"))
			}, time.Minute, 10*time.Millisecond)
		})
	}
}
