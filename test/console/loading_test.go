//go:build browser

package console_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestThePageSaysThatItIsLoading(t *testing.T) {
	eu := sandboxtest.Federation(t, sandbox.RegionOptions{Name: "eu", Priority: 1, NoController: true}).Regions[0]
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: eu.Allocators[0].ConsoleAddr})
	answer := make(chan struct{})
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") {
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(slow.Close)
	p := openTab(t, startBrowser(t), slow.URL+"/", desktop, "dark")
	const boxesShow = `document.getElementById("flows").checkVisibility()`
	p.await(".overview", "Loading")
	assert.False(t, evaluate[bool](p, boxesShow))
	close(answer)
	p.await("#regions", "eu")
	assert.True(t, evaluate[bool](p, boxesShow))
}
