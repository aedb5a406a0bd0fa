package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/test/bench/gauge"
)

// instantPeer is a region that always has a server, and writes nothing.
type instantPeer struct {
	peerv1.UnimplementedPeerServer
	capacity *peerv1.Capacity
}

func (p instantPeer) Watch(stream peerv1.Peer_WatchServer) error {
	for capacity := p.capacity; ; capacity = nil {
		ping, err := stream.Recv()
		if err == nil {
			err = stream.Send(&peerv1.Update{Sequence: ping.GetSequence(), Now: time.Now().UnixMilli(), Capacity: capacity, KeysComplete: true})
		}
		if err != nil {
			return err
		}
	}
}

func (instantPeer) Claim(context.Context, *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: &allocation.AllocationResponse{
		GameServerName: serverName(0), Address: ports.Loopback, NodeName: nodeName(0),
		Ports: []*allocation.AllocationResponse_GameServerStatusPort{{Name: "default", Port: 7000}},
	}}, nil
}

func regionName(number int) string { return fmt.Sprint("region-", number) }

// startEntryAlone runs an entry point with instant peers, each on a connection of its own and with this many Fleets.
func (l *lab) startEntryAlone(regions, fleets int) *allocator {
	l.open()
	peer := instantPeer{capacity: &peerv1.Capacity{}}
	for i := range fleets {
		fleet := fmt.Sprint("other-", i)
		if i == fleets-1 {
			fleet = fleetName
		}
		peer.capacity.Offers = append(peer.capacity.Offers, &peerv1.Offer{
			Fleet: fleet, Servers: 100, Labels: []*peerv1.LabelValues{{Key: agonesv1.FleetLabel, Values: []string{fleet}, OnAll: true}},
		})
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(must(sandbox.LoadTLS(l.identity("instant", certs.Region))))))
	peerv1.RegisterPeerServer(server, peer)
	l.atEnd(server.Stop)
	var routes []route
	for i := range regions {
		listener := must(net.Listen("tcp", ports.Addr(0)))
		go func() { _ = server.Serve(listener) }() // ends with Stop
		routes = append(routes, route{cluster: regionName(i), role: "instant", endpoint: listener.Addr().String(), namespace: "games"})
	}
	return l.startEntry(routes...)
}

func entryAlone(l *lab) {
	for _, regions := range []int{10, 50, 200} {
		entry := l.startEntryAlone(regions, 3)
		ourClient := entry.askingLikeOurClient(request(entry.namespace, true), true)
		var plain, keyed, native runs
		for range l.repeats {
			plain.add(l.rush(2*l.batch(), entry.asking(request(entry.namespace, true), false).Call, entry))
			keyed.add(l.rush(2*l.batch(), entry.asking(request(entry.namespace, true), true).Call, entry))
			native.add(l.rush(2*l.batch(), ourClient.Call, entry))
		}
		const rest = 2 * time.Second
		idle := cpuSince(entry.PID())
		time.Sleep(rest)
		l.report.addCells(entryPoint, fmt.Sprint(regions), perCore(plain).In(""), perCore(keyed).In(""), perCore(native).In(""),
			gauge.Number(idle().Seconds()/rest.Seconds()), series{must(gauge.PeakResident.MB(entry.PID()))}.In("MB"))
		entry.Kill()
	}
}

func perCore(r runs) (rates series) {
	for _, each := range r.allocators {
		rates = append(rates, 1000/each)
	}
	return rates
}
