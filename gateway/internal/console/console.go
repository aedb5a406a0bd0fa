// Package console is the allocator's read-only page, and the record of recent traffic that it shows.
// It has no login: whoever can reach the loopback port may look.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/billet-project/billet/internal/siblings"
)

//go:embed page
var embedded embed.FS

// Trusted Types make the browser itself refuse to parse any string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Console serves the page and what it reads.
type Console struct {
	Traffic *Traffic
	Supply  *Supply
	// Siblings reaches the region's other replicas. Unset, this one is alone.
	Siblings siblings.Carrier
	// InUse reports whether a namespace has a policy or a Fleet.
	InUse func(ctx context.Context, namespace string) bool
	// Namespaces are those served. Unset, the page offers those that have had traffic.
	Namespaces []string
	// Status and Explain answer as the REST API does.
	Status, Explain http.HandlerFunc
}

// Serve answers until ctx ends, and closes the listener.
func (c Console) Serve(ctx context.Context, listener net.Listener) error {
	ctx, stop := context.WithCancel(ctx)
	if c.Siblings != nil {
		c.Siblings.AnswerSiblings(siblings.Traffic, c.answerSibling)
	}
	var sampling sync.WaitGroup
	sampling.Go(func() { c.Supply.run(ctx, c.offered) })
	defer sampling.Wait()
	defer stop()

	server := &http.Server{Handler: c.Handler(), ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil && !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving the console: %w", err)
	}
	return nil
}

// Handler is the whole site.
func (c Console) Handler() http.Handler {
	page, _ := fs.Sub(embedded, "page") // fails only on a malformed name
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET /api/traffic", c.serveTraffic)
	mux.HandleFunc("GET /api/start", c.serveStart)
	mux.HandleFunc("GET /api/supply", c.serveSupply)
	mux.Handle("GET /api/status", c.Status)
	mux.Handle("POST /api/explain", c.Explain)
	site := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		if !namesLoopback(r.Host) {
			http.Error(w, "the console answers only to localhost, 127.0.0.1 and [::1]; reach it with kubectl port-forward", http.StatusForbidden)
			return
		}
		site.ServeHTTP(w, r)
	})
}

// namesLoopback guards against DNS rebinding. It accepts any port, since the operator chooses which to forward.
func namesLoopback(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, name)
}

func (c Console) offered() []string {
	if len(c.Namespaces) > 0 {
		return c.Namespaces
	}
	return slices.DeleteFunc(c.Traffic.Namespaces(), func(name string) bool { return name == "" })
}

func (c Console) serveSupply(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, c.Supply.report(r.URL.Query().Get("namespace")))
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only if the page has gone
}
