package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/peer"
	"github.com/billet-project/billet/internal/certs"
)

// callFlags are shared by the verbs that call an allocator.
type callFlags struct {
	kube               kubeFlags
	format             display.Format
	endpoints          []string
	tlsDir, serverName string
	timeout            time.Duration
}

func (f *callFlags) register(cmd *cobra.Command) {
	f.registerSource(cmd)
	cmd.Flags().DurationVar(&f.timeout, "timeout", 10*time.Second, "longest wait for the allocator's answer")
}

// registerSource adds all the flags but --timeout.
func (f *callFlags) registerSource(cmd *cobra.Command) {
	f.kube.register(cmd)
	registerOutput(cmd, &f.format)
	flags := cmd.Flags()
	flags.StringSliceVar(&f.endpoints, "endpoint", tidyList(strings.Split(os.Getenv("BILLET_ENDPOINT"), ",")),
		"allocator as host[:port]; several are tried in order ($BILLET_ENDPOINT)")
	flags.StringVar(&f.tlsDir, "tls-dir", os.Getenv("BILLET_TLS_DIR"), "directory of your tls.crt, tls.key and ca.crt ($BILLET_TLS_DIR)")
	flags.StringVar(&f.serverName, "server-name", "",
		"name in the allocator's certificate, if not the endpoint's, as behind kubectl port-forward")
	cobra.CheckErr(cmd.MarkFlagDirname("tls-dir"))
}

// asksEndpoint chooses the source. A cluster named on the command line outranks an endpoint from the environment.
func (f *callFlags) asksEndpoint(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("endpoint") || cmd.Flags().Changed("tls-dir") || len(f.endpoints) > 0 && !f.kube.named() && !f.kube.all
}

func (f *callFlags) askStatus(ctx context.Context, namespace string) (endpoint string, reply *billetv1.StatusResponse, err error) {
	endpoint, err = f.ask(ctx, func(ctx context.Context, api billetv1.AllocatorClient) (err error) {
		reply, err = api.Status(ctx, &billetv1.StatusRequest{Namespace: namespace})
		return err
	})
	return endpoint, reply, err
}

// check tidies the flags, and returns the namespace to call.
func (f *callFlags) check() (namespace string, err error) {
	switch f.endpoints = tidyList(f.endpoints); {
	case len(f.endpoints) == 0:
		return "", usagef("no allocator is named; pass --endpoint, or set BILLET_ENDPOINT")
	case f.tlsDir == "":
		return "", usagef("no identity is named; pass --tls-dir, or set BILLET_TLS_DIR; `billet trust matchmaker` issues one")
	case f.timeout <= 0:
		return "", usagef("--timeout is %s; give a positive time, such as 10s", f.timeout)
	}
	for i, endpoint := range f.endpoints {
		if f.endpoints[i], err = peer.Address(endpoint); err != nil {
			return "", usagef("--endpoint: %w", err)
		}
	}
	return f.kube.NamespaceOf(f.kube.context)
}

// withClient makes a keyed call, which the client retries safely until the time is up.
func (f *callFlags) withClient(ctx context.Context, wait time.Duration, call func(context.Context, *client.Client) error) error {
	c, err := f.newClient()
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, f.timeout+wait)
	defer cancel()
	err = call(ctx, c)
	if failure := new(client.Error); errors.As(err, &failure) {
		for _, attempt := range failure.Attempts {
			err = errors.Join(err, errors.New(display.Text(describeAttempt(attempt))))
		}
	}
	return err
}

func (f *callFlags) newClient() (*client.Client, error) {
	c, err := client.New(client.Options{Endpoints: f.endpoints, TLSDir: f.tlsDir, ServerName: f.serverName})
	if err != nil {
		return nil, fmt.Errorf("--tls-dir: %w", err)
	}
	return c, nil
}

func describeAttempt(a *billetv1.Attempt) string {
	outcome := strings.ToLower(strings.ReplaceAll(a.GetOutcome().String(), "_", " "))
	took := a.GetTook().AsDuration().Round(time.Millisecond)
	return strings.TrimSuffix(fmt.Sprintf("%s: %s after %s: %s", a.GetCluster(), outcome, took, a.GetMessage()), ": ")
}

// ask makes a call that changes nothing, once at each endpoint until one answers.
func (f *callFlags) ask(ctx context.Context, call func(context.Context, billetv1.AllocatorClient) error) (answered string, err error) {
	var failures []error
	for _, endpoint := range f.endpoints {
		conn, err := f.dial(ctx, endpoint)
		if err != nil {
			return "", err
		}
		bounded, cancel := context.WithTimeout(ctx, f.timeout/time.Duration(len(f.endpoints)))
		err = call(bounded, billetv1.NewAllocatorClient(conn))
		cancel()
		_ = conn.Close() // fails only if closed already
		if err == nil {
			return endpoint, nil
		}
		failures = append(failures, fmt.Errorf("%s: %s: %s", endpoint, status.Code(err), display.Text(status.Convert(err).Message())))
	}
	return "", errors.Join(failures...)
}

func (f *callFlags) dial(ctx context.Context, endpoint string) (*grpc.ClientConn, error) {
	identity, err := readIdentity(ctx, f.tlsDir)
	if err != nil {
		return nil, err
	}
	config := peer.Config(identity)
	config.ServerName = f.serverName
	return grpc.NewClient("dns:///"+endpoint, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithDisableServiceConfig())
}

func readIdentity(ctx context.Context, dir string) (*certs.Material, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	source, err := certs.WatchDir(ctx, dir, slog.New(slog.DiscardHandler))
	if err != nil || source.Current().Certificate == nil {
		return nil, fmt.Errorf("--tls-dir: %w", cmp.Or(err, fmt.Errorf("%s has no %s and %s", dir, certs.CertFile, certs.KeyFile)))
	}
	return source.Current(), nil
}
