package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/certs/kubecerts"
)

// TrustOptions say where the allocator's identity and its callers' CAs are.
type TrustOptions struct {
	// TLSSecret, read through the API, takes the place of TLSDir.
	TLSDir, TLSSecret string
	ClientCADir       string
	ClientCASecrets   []string
	// A directory that the operator named must exist. A default one need not.
	TLSDirNamed, ClientCADirNamed bool
	// ReadyWithoutIdentity passes the readiness probe while TLSSecret does not exist.
	ReadyWithoutIdentity bool
	// AggregatedService names the Service of the aggregated API, which then has an identity of its own.
	AggregatedService string
}

// trust follows the certificates that the options name.
type trust struct {
	TrustOptions
	process process
	watcher kubecerts.Watcher
	feeds   []*kubecerts.Feed
	// identityFeed is nil unless the identity comes through the API.
	identityFeed *kubecerts.Feed
}

// follow fills in the gateway's certificates, and keeps them current until ctx ends.
func (o TrustOptions) follow(ctx context.Context, p process, options *gateway.Options) (*trust, error) {
	core, err := corev1client.NewForConfig(p.config)
	if err != nil {
		return nil, err
	}
	t := &trust{TrustOptions: o, process: p, watcher: kubecerts.Watcher{Core: core.RESTClient(), Log: p.log}}
	shared := options.Aggregated != nil && o.AggregatedService == ""
	if options.Identity, err = t.identity(ctx, !options.DisableTLS || shared); err != nil {
		return nil, err
	}
	if !options.DisableTLS && !options.DisableMTLS {
		if options.ClientCAs, err = t.clientCAs(ctx, options.Identity); err != nil {
			return nil, err
		}
	}
	if aggregated := options.Aggregated; aggregated != nil {
		feed, names := t.watcher.FrontProxy(ctx)
		aggregated.ProxyCAs, aggregated.ProxyNames = t.await(feed), names
		if !shared {
			if aggregated.Identity, err = keepAggregatedIdentity(ctx, p, core.Secrets(p.namespace), o.AggregatedService); err != nil {
				return nil, err
			}
		}
	}
	return t, nil
}

// identity is read even when TLS is off, because the allocator also calls other regions with it.
func (t *trust) identity(ctx context.Context, required bool) (*certs.Source, error) {
	if t.TLSSecret != "" {
		if t.TLSDirNamed {
			return nil, errors.New("--tls-dir and --tls-secret both give the identity; keep one")
		}
		t.identityFeed = t.watcher.Identity(ctx, t.process.namespace, t.TLSSecret)
		return t.await(t.identityFeed), nil
	}
	source, err := certs.WatchDir(ctx, t.TLSDir, t.process.log)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !required && !t.TLSDirNamed:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the identity: %w; give one with --tls-dir or --tls-secret, or pass --disable-tls", err)
	case required && source.Current().Certificate == nil:
		return nil, fmt.Errorf("--tls-dir: %s has no %s and %s; add them", t.TLSDir, certs.CertFile, certs.KeyFile)
	}
	return source, nil
}

func (t *trust) clientCAs(ctx context.Context, identity *certs.Source) (*certs.Source, error) {
	var sources []*certs.Source
	for _, name := range t.ClientCASecrets {
		sources = append(sources, t.await(t.watcher.CAs(ctx, t.process.namespace, name)))
	}
	switch dir, err := certs.WatchCADir(ctx, t.ClientCADir, t.process.log); {
	case err == nil:
		sources = append(sources, dir)
	case t.ClientCADirNamed || !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("--client-ca-dir: %w", err)
	}
	if len(sources) > 0 {
		return certs.MergeCAs(ctx, sources...), nil
	}
	if t.TLSSecret == "" && len(identity.Current().Roots) == 0 {
		return nil, fmt.Errorf("no caller would be trusted; add %s to %s, or pass --client-ca-dir, --client-ca-secret or --disable-mtls",
			certs.CAFile, t.TLSDir)
	}
	return identity, nil
}

// await makes loaded wait for the feed.
func (t *trust) await(feed *kubecerts.Feed) *certs.Source {
	t.feeds = append(t.feeds, feed)
	return feed.Source
}

// loaded says which objects have yet to be read through the API. An issuer may create them after the Pod starts.
func (t *trust) loaded() error {
	var missing []error
	for _, feed := range t.feeds {
		missing = append(missing, feed.Loaded())
	}
	return errors.Join(missing...)
}

// unissued reports whether the identity has yet to be created. A broken or unreadable one is a fault instead.
func (t *trust) unissued() bool {
	return t.identityFeed != nil && errors.Is(t.identityFeed.Loaded(), kubecerts.ErrMissing)
}

// ready is the readiness probe, given the gateway's.
func (t *trust) ready(gatewayReady func() error) error {
	if t.ReadyWithoutIdentity && t.unissued() {
		return nil
	}
	return cmp.Or(t.loaded(), gatewayReady())
}

// wait reports whether everything loaded before ctx ended.
func (t *trust) wait(ctx context.Context) bool {
	for told := false; t.loaded() != nil; {
		if !told && t.unissued() {
			told = true
			t.process.log.Warn("serving nothing until this region has an identity; issue one with: billet trust region NAME=HOST --install",
				"secret", t.TLSSecret, "namespace", t.process.namespace)
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}
