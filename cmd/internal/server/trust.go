package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/spf13/pflag"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/certs/kubecerts"
)

// trustFlags say where the allocator's identity and its callers' CAs are.
type trustFlags struct {
	flags                          *pflag.FlagSet
	tlsDir, tlsSecret, clientCADir string
	clientCASecrets                []string
	readyWithoutIdentity           bool
}

func (f *trustFlags) register(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.tlsDir, "tls-dir", "/home/allocator/tls", "directory of this allocator's tls.crt, tls.key and ca.crt")
	flags.StringVar(&f.tlsSecret, "tls-secret", "", "Secret to read through the API, in place of --tls-dir")
	flags.BoolVar(&f.readyWithoutIdentity, "ready-without-identity", false, "pass /ready while --tls-secret does not exist, so that an install can finish before the identity is issued")
	flags.StringVar(&f.clientCADir, "client-ca-dir", "/home/allocator/client-ca", "directory whose *.crt and *.pem files sign trusted callers; if the default is absent, the identity's ca.crt does")
	flags.StringSliceVar(&f.clientCASecrets, "client-ca-secret", nil, "Secrets to read through the API, whose *.crt and *.pem entries sign trusted callers")
}

// trust follows the certificates that the flags name.
type trust struct {
	*trustFlags
	process process
	watcher kubecerts.Watcher
	feeds   []*kubecerts.Feed
	// identityFeed is nil unless the identity comes through the API.
	identityFeed *kubecerts.Feed
}

// follow fills in the options' certificates, and keeps them current until ctx ends.
func (f *trustFlags) follow(ctx context.Context, p process, options *gateway.Options) (*trust, error) {
	core, err := corev1client.NewForConfig(p.config)
	if err != nil {
		return nil, err
	}
	t := &trust{trustFlags: f, process: p, watcher: kubecerts.Watcher{Core: core.RESTClient(), Log: p.log}}
	if options.Identity, err = t.identity(ctx, !options.DisableTLS || options.Aggregated != nil); err != nil {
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
	}
	return t, nil
}

// identity is also what the allocator calls other regions with, so it is read even when nothing is served with it.
func (t *trust) identity(ctx context.Context, required bool) (*certs.Source, error) {
	if t.tlsSecret != "" {
		if t.flags.Changed("tls-dir") {
			return nil, errors.New("--tls-dir and --tls-secret both give the identity; keep one")
		}
		t.identityFeed = t.watcher.Identity(ctx, t.process.namespace, t.tlsSecret)
		return t.await(t.identityFeed), nil
	}
	source, err := certs.WatchDir(ctx, t.tlsDir, t.process.log)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !required && !t.flags.Changed("tls-dir"):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading the identity: %w; give one with --tls-dir or --tls-secret, or pass --disable-tls", err)
	case required && source.Current().Certificate == nil:
		return nil, fmt.Errorf("--tls-dir: %s has no %s and %s; add them", t.tlsDir, certs.CertFile, certs.KeyFile)
	}
	return source, nil
}

func (t *trust) clientCAs(ctx context.Context, identity *certs.Source) (*certs.Source, error) {
	var sources []*certs.Source
	for _, name := range tidyList(t.clientCASecrets) {
		sources = append(sources, t.await(t.watcher.CAs(ctx, t.process.namespace, name)))
	}
	switch dir, err := certs.WatchCADir(ctx, t.clientCADir, t.process.log); {
	case err == nil:
		sources = append(sources, dir)
	case t.flags.Changed("client-ca-dir") || !errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("--client-ca-dir: %w", err)
	}
	if len(sources) > 0 {
		return certs.MergeCAs(ctx, sources...), nil
	}
	if t.tlsSecret == "" && len(identity.Current().Roots) == 0 {
		return nil, fmt.Errorf("no caller would be trusted; add %s to %s, or pass --client-ca-dir, --client-ca-secret or --disable-mtls", certs.CAFile, t.tlsDir)
	}
	return identity, nil
}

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

// ready is the readiness probe, given the front door's.
func (t *trust) ready(door func() error) error {
	if t.readyWithoutIdentity && t.unissued() {
		return nil
	}
	return cmp.Or(t.loaded(), door())
}

// wait reports whether everything loaded before ctx ended.
func (t *trust) wait(ctx context.Context) bool {
	for told := false; t.loaded() != nil; {
		if !told && t.unissued() {
			told = true
			t.process.log.Warn("serving nothing until this region has an identity; issue one with: billet trust region NAME=HOST --install",
				"secret", t.tlsSecret, "namespace", t.process.namespace)
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}
