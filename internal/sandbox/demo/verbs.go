package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/textfile"
)

// maxText is what the example game reads of a packet.
const maxText = 1024

// runningKubeconfig is that of the demo whose script this shell has sourced.
func runningKubeconfig() (string, error) {
	const cure = "run `make demo`, and then the `source` line that it prints"
	dir := os.Getenv(dirVariable)
	if dir == "" {
		return "", errors.New("this shell knows of no demo; " + cure)
	}
	path := filepath.Join(dir, kubeconfigName)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("this shell's demo has stopped (%w); %s", err, cure)
	}
	return path, nil
}

// Apply applies a file of manifests in each of the demo's regions, as a sync from Git would.
func Apply(ctx context.Context, file string, in io.Reader, out io.Writer) error {
	path, err := runningKubeconfig()
	if err != nil {
		return err
	}
	manifest, err := textfile.ReadArgument(file, in)
	if err != nil {
		return err
	}
	contexts, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return err
	}
	applied := map[string]*rest.Config{}
	for _, region := range Regions {
		config, err := clientcmd.NewNonInteractiveClientConfig(*contexts, region.Name, nil, nil).ClientConfig()
		if err == nil {
			err = sandbox.ApplyTo(ctx, config, manifest)
		}
		if err != nil {
			return fmt.Errorf("%s, in %s: %w", file, region.Name, err)
		}
		fmt.Fprintf(out, "%s: applied\n", region.Name)
		applied[region.Name] = config
	}
	if !strings.Contains(string(manifest), "FleetAutoscaler") {
		return nil
	}
	return awaitAutoscalers(ctx, applied, out)
}

// Say plays a player: it finds the server that a key holds, sends it one UDP packet, and prints the answer.
func Say(ctx context.Context, key, text string, out io.Writer) error {
	if text = strings.TrimSpace(text); len(text) > maxText {
		return fmt.Errorf("the text has %d bytes; the game reads at most %d", len(text), maxText)
	}
	if _, err := runningKubeconfig(); err != nil {
		return err
	}
	conn, err := dialEndpoint()
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, patient)
	defer cancel()
	held, err := billetv1.NewAllocatorClient(conn).Lookup(ctx, &billetv1.KeyRequest{Namespace: sandbox.Namespace, Key: key})
	if err != nil {
		return fmt.Errorf("finding the server of key %q: %s", key, status.Convert(err).Message())
	}
	answer, err := sandbox.Exchange(held.GetServer(), text)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s in %s answers %q\n", held.GetServer().GetGameServerName(), held.GetCluster(), answer)
	return nil
}

// dialEndpoint connects as `billet` does in this shell.
func dialEndpoint() (*grpc.ClientConn, error) {
	endpoint := os.Getenv("BILLET_ENDPOINT")
	if address, err := netip.ParseAddrPort(endpoint); err != nil || !address.Addr().IsLoopback() {
		return nil, fmt.Errorf("BILLET_ENDPOINT is %q, which is not one of the demo's; run its `source` line again", endpoint)
	}
	identity, err := sandbox.LoadTLS(os.Getenv("BILLET_TLS_DIR"))
	if err != nil {
		return nil, fmt.Errorf("BILLET_TLS_DIR: %w; run the demo's `source` line again", err)
	}
	return grpc.NewClient("passthrough:///"+endpoint, grpc.WithTransportCredentials(credentials.NewTLS(identity)))
}
