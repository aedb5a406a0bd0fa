package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

// A matchmaker asks for a server, with the match's id as the key. Asking again takes no second one.
func Example() {
	eu := startExampleRegion() // stands in for a real region, with one free server
	defer eu.stop()

	billet, err := client.New(client.Options{Endpoints: []string{eu.endpoint}, TLSDir: eu.tlsDir})
	if err != nil {
		log.Print(err)
		return
	}
	defer billet.Close()

	request := &billetv1.AllocateRequest{
		Key: "match-1",
		Allocation: &allocation.AllocationRequest{
			Namespace:           "default",
			MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: true},
			GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": "arena"}}},
		},
	}
	for range 2 {
		claimed, err := billet.Allocate(context.Background(), request)
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Printf("%s:%d in %s, replayed: %t\n", claimed.Server.Address, claimed.Server.Ports[0].Port, claimed.Cluster, claimed.Replayed)
	}
	// Output:
	// 203.0.113.7:7654 in eu, replayed: false
	// 203.0.113.7:7654 in eu, replayed: true
}

// An error says whether a server may have been claimed, and so what to do with the players.
func ExampleClient_Allocate() {
	billet, stop := exampleClient() // its region has one free server
	defer stop()

	for _, match := range []string{"match-1", "match-2"} {
		claimed, err := billet.Allocate(context.Background(), &billetv1.AllocateRequest{
			Key: match, Allocation: &allocation.AllocationRequest{Namespace: "default"},
		})
		switch {
		case err == nil:
			fmt.Println(match, "plays on", claimed.Server.GameServerName)
		case errors.Is(err, client.ErrUnknown):
			fmt.Println(match, "may have a server: ask again with the same key")
		case errors.Is(err, client.ErrNoServer):
			fmt.Println(match, "goes back in the queue: every region is full")
		default:
			fmt.Println(match, "goes back in the queue:", err)
		}
	}
	// Output:
	// match-1 plays on arena-x7k2p
	// match-2 goes back in the queue: every region is full
}

// A matchmaker gives up a server whose players never came. Naming the server makes the call safe to repeat.
func ExampleClient_ReleaseServer() {
	billet, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	claimed, err := billet.Allocate(ctx, &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{Namespace: "default"}})
	if err != nil {
		log.Print(err)
		return
	}
	for range 2 {
		switch _, err := billet.ReleaseServer(ctx, claimed.KeyRequest("default")); {
		case err == nil:
			fmt.Println("released")
		case errors.Is(err, client.ErrKeyNotFound):
			fmt.Println("already gone")
		default:
			log.Print(err)
		}
	}
	// Output:
	// released
	// already gone
}

// A list goes on when a cluster is silent, and says at its end which one was.
func ExampleClient_Matches() {
	billet, stop := exampleClient()
	defer stop()

	for match, err := range billet.Matches(context.Background(), &billetv1.ListMatchesRequest{Namespace: "default"}) {
		if incomplete, ok := errors.AsType[*client.IncompleteError](err); ok {
			fmt.Println("no answer from", incomplete.Clusters)
		} else if err != nil {
			log.Print(err)
		} else {
			fmt.Println(match.ServerName, "runs in", match.Cluster)
		}
	}
	// Output:
	// arena-9fz4q runs in us
	// no answer from [asia]
}

// A matchmaker learns that a game has crashed, and can find its players another. A watch lasts until the loop is left.
func ExampleClient_WatchMatches() {
	billet, stop := exampleClient()
	defer stop()

	for event, err := range billet.WatchMatches(context.Background(), &billetv1.WatchMatchesRequest{Namespace: "default"}) {
		if err != nil {
			log.Print(err)
			return
		}
		if event.Type == billetv1.MatchEvent_PRESENT {
			fmt.Println(event.Match.ServerName, "is running")
		}
		if event.GetEnd().GetReason() == billetv1.MatchEnd_CRASHED {
			fmt.Println(event.Match.ServerName, "has crashed")
			break
		}
	}
	// Output:
	// arena-9fz4q is running
	// arena-9fz4q has crashed
}
