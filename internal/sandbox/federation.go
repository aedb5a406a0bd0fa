package sandbox

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox/apiserver"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

// FederationOptions configure StartFederation.
type FederationOptions struct {
	Programs Programs
	Regions  []RegionOptions
	// Manifest is every region's, as in ClusterOptions.
	Manifest []byte
	// TrustDir is a directory of `billet trust` that holds each region, for 127.0.0.1, and a matchmaker named "matchmaker".
	// Empty means that the sandbox issues them.
	TrustDir string
	// Progress is told how the start is going. Nil means nobody is.
	Progress io.Writer
}

// Federation is a set of regions that trust one authority and can each allocate in all the others.
type Federation struct {
	Regions []*Region
	// MatchmakerDir holds a matchmaker's tls.crt, tls.key and ca.crt, and MatchmakerTLS is made from them.
	MatchmakerDir string
	MatchmakerTLS *tls.Config

	programs  Programs
	manifest  []byte
	trustDir  string
	authority *certs.Authority
	dir       *scratch.Dir
	ports     ports.Pool
	links     map[[2]string]*link.Link
	closers   []func()
}

// StartFederation returns once every Fleet is Ready and every allocator finds every region usable.
// The context bounds only the start; Close ends the federation.
func StartFederation(ctx context.Context, options FederationOptions) (*Federation, error) {
	progress := cmp.Or(options.Progress, io.Discard)
	// Once, rather than from each region, and never silently: it can take minutes.
	if _, err := apiserver.Find(ctx, cmp.Or[io.Writer](options.Progress, os.Stderr)); err != nil {
		return nil, err
	}
	dir, err := scratch.New()
	if err != nil {
		return nil, err
	}
	f := &Federation{
		programs: options.Programs, manifest: options.Manifest, trustDir: options.TrustDir, dir: dir, links: map[[2]string]*link.Link{},
	}
	if err = f.wire(options.Regions); err == nil {
		err = f.start(ctx, progress)
	}
	if err != nil {
		err = fmt.Errorf("%w%s", err, f.LastWords(ctx))
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Federation) wire(regions []RegionOptions) (err error) {
	if f.authority, err = certs.NewAuthority("Billet sandbox"); err != nil {
		return err
	}
	if f.MatchmakerDir, err = f.identity(certs.Request{Name: "matchmaker", Role: certs.Matchmaker}); err != nil {
		return err
	}
	ca, err := os.ReadFile(filepath.Join(f.MatchmakerDir, certs.CAFile))
	if err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(f.caDir(), 0o700), os.WriteFile(filepath.Join(f.caDir(), certs.CAFile), ca, 0o600)); err != nil {
		return err
	}
	if f.MatchmakerTLS, err = LoadTLS(f.MatchmakerDir); err != nil {
		return err
	}
	for _, options := range regions {
		region, err := f.plan(options)
		if err != nil {
			return fmt.Errorf("region %q: %w", options.Name, err)
		}
		f.Regions = append(f.Regions, region)
	}
	for _, from := range f.Regions {
		for _, to := range f.Regions {
			if from == to {
				continue
			}
			if f.links[[2]string{from.Name, to.Name}], err = f.listen(to.inbound); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Federation) listen(dial link.Dial) (*link.Link, error) {
	taken, err := f.ports.Take(1)
	if err != nil {
		return nil, err
	}
	l, err := link.Listen(ports.Addr(taken[0]), dial)
	f.closers = append(f.closers, l.Close)
	return l, err
}

func (f *Federation) start(ctx context.Context, progress io.Writer) error {
	group, starting := errgroup.WithContext(ctx)
	for _, region := range f.Regions {
		group.Go(func() error {
			if err := f.startRegion(starting, region, progress); err != nil {
				return fmt.Errorf("region %s: %w", region.Name, err)
			}
			fmt.Fprintf(progress, "  %s: Billet is running, with %d servers Ready\n", region.Name, region.options.Servers)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return f.AwaitHealthy(ctx)
}

// LastWords is the end of every log, to explain a failure before Close removes them. Once ctx has ended it is empty.
func (f *Federation) LastWords(ctx context.Context) (text string) {
	for _, region := range f.Regions {
		if region.Cluster != nil && ctx.Err() == nil {
			text += "\n" + LogTails(region.Name, region.LogDir())
		}
	}
	return text
}

// Close ends every process and removes every file.
func (f *Federation) Close() {
	var closing sync.WaitGroup
	for _, region := range f.Regions {
		closing.Go(region.close)
	}
	closing.Wait()
	for _, closer := range f.closers {
		closer()
	}
	f.ports.Release()
	f.dir.Remove()
}

// Region returns the named region, which must exist.
func (f *Federation) Region(name string) *Region {
	return f.Regions[slices.IndexFunc(f.Regions, func(r *Region) bool { return r.Name == name })]
}

// identity returns the folder of a region or of the matchmaker.
func (f *Federation) identity(request certs.Request) (dir string, err error) {
	if f.trustDir != "" {
		return filepath.Join(f.trustDir, string(request.Role)+"s", request.Name), nil
	}
	return f.Issue(request)
}

// Issue signs an identity, and returns the folder that holds it. Every region trusts it, unless they have a TrustDir.
func (f *Federation) Issue(request certs.Request) (dir string, err error) {
	bundle, err := f.authority.Issue(request)
	if err != nil {
		return "", err
	}
	dir = filepath.Join(f.dir.Path, "identities", request.Name)
	return dir, bundle.WriteDir(dir)
}

// LoadTLS reads an identity's folder, for calling or serving with mutual TLS.
func LoadTLS(dir string) (*tls.Config, error) {
	cert, certErr := os.ReadFile(filepath.Join(dir, certs.CertFile))
	key, keyErr := os.ReadFile(filepath.Join(dir, certs.KeyFile))
	ca, caErr := os.ReadFile(filepath.Join(dir, certs.CAFile))
	if err := errors.Join(certErr, keyErr, caErr); err != nil {
		return nil, err
	}
	material, err := certs.Parse(cert, key, ca)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{*material.Certificate},
		RootCAs:      material.Pool(), ClientCAs: material.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}

// Dial connects as a matchmaker, to a region's Endpoint.Addr() or straight to an allocator's Addr.
func (f *Federation) Dial(addr string) (*grpc.ClientConn, error) {
	quickly := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}
	quickly.Backoff.BaseDelay, quickly.Backoff.MaxDelay = 20*time.Millisecond, 250*time.Millisecond
	return grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(credentials.NewTLS(f.MatchmakerTLS)),
		grpc.WithConnectParams(quickly))
}
