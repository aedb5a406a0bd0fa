// Command matchmaker asks Billet for one server of the example game, and says hello to it.
//
//	matchmaker --endpoints eu.example.com:443,us.example.com:443 --tls-dir ./matchmaker --fleet game
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

func main() {
	var m match
	endpoints := flag.String("endpoints", "", "entry regions as host:port, nearest first, with commas between")
	tlsDir := flag.String("tls-dir", "", "directory with tls.crt, tls.key and ca.crt")
	flag.StringVar(&m.namespace, "namespace", "default", "namespace of the Fleet")
	flag.StringVar(&m.fleet, "fleet", "game", "Fleet to take a server from")
	flag.StringVar(&m.id, "match", "", "the match's id: the same id gets the same server (default: a random one)")
	flag.Parse()
	if *endpoints == "" || *tlsDir == "" {
		flag.Usage()
		os.Exit(2)
	}

	billet, err := client.New(client.Options{Endpoints: strings.Split(*endpoints, ","), TLSDir: *tlsDir})
	if err == nil {
		err = m.start(context.Background(), billet, os.Stdout)
		billet.Close()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "matchmaker:", err)
		os.Exit(1)
	}
}

type match struct{ id, namespace, fleet string }

func (m match) start(ctx context.Context, billet *client.Client, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	claimed, err := billet.Allocate(ctx, &billetv1.AllocateRequest{
		Key: m.id,
		Allocation: &allocation.AllocationRequest{
			Namespace:           m.namespace,
			MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: true},
			GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": m.fleet}}},
		},
		// If this program dies before Confirm, the server is taken back and nothing leaks.
		ConfirmWithin: durationpb.New(30 * time.Second),
	})
	if failure, ok := errors.AsType[*client.Error](err); ok && errors.Is(err, client.ErrUnknown) {
		return fmt.Errorf("%w\nrun again with --match %q, which takes no second server", err, failure.Key)
	} else if err != nil {
		return err
	}

	// Players may be sent only after Confirm succeeds.
	if _, err := billet.Confirm(ctx, m.namespace, claimed.Key); err != nil {
		return err
	}
	server := claimed.GetServer()
	if len(server.GetPorts()) == 0 {
		return fmt.Errorf("server %s has no port; add one to Fleet %s", server.GetGameServerName(), m.fleet)
	}
	address := net.JoinHostPort(server.GetAddress(), strconv.Itoa(int(server.GetPorts()[0].GetPort())))
	fmt.Fprintf(out, "match %s is on %s in %s, at %s\n", claimed.Key, server.GetGameServerName(), claimed.GetCluster(), address)
	return greet(address, out)
}

// greet stands in for the players.
func greet(address string, out io.Writer) error {
	game, err := net.Dial("udp", address)
	if err != nil {
		return err
	}
	defer game.Close()
	if err := game.SetDeadline(time.Now().Add(5 * time.Second)); err != nil {
		return err
	}
	if _, err := game.Write([]byte("hello")); err != nil {
		return err
	}
	reply := make([]byte, 1024)
	size, err := game.Read(reply)
	if err != nil {
		return fmt.Errorf("the game did not answer: %w", err)
	}
	_, err = fmt.Fprintf(out, "the game says %q\n", strings.TrimSpace(string(reply[:size])))
	return err
}
