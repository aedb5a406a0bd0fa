package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

const (
	playersList = "players"
	// A match starts with this many players or more. Others backfill it.
	leastPlayers = 2
	// loadTime is how long a game may take to load its map, and say so.
	loadTime = 10 * time.Second
)

// matchmaker does one thing at a time, and so needs no locks. A busy one would make its calls concurrently.
type matchmaker struct {
	billet           *client.Client
	namespace, fleet string
	out              io.Writer

	queue []*group
	// seats holds the server that each player was sent to.
	seats map[string]*billetv1.AllocateResponse
}

// group is players who will start a match together. Its key stays through every try, so that it gets one server.
type group struct {
	key     string
	players []string
}

// run serves until ctx ends or commands is closed.
func (m *matchmaker) run(ctx context.Context, commands <-chan string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m.seats = map[string]*billetv1.AllocateResponse{}
	events, refused := make(chan *billetv1.MatchEvent, 1000), make(chan error, 1)
	go func() { refused <- m.watch(ctx, events) }()
	retry := time.Tick(time.Second)
	var heeded <-chan string // none until the watch has begun, so that it sees every match
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-refused:
			return err
		case event := <-events:
			if m.hear(event); event.GetType() == billetv1.MatchEvent_SYNCED {
				heeded = commands
			}
		case line, open := <-heeded:
			if !open {
				return nil
			}
			if err := m.obey(ctx, line); err != nil {
				fmt.Fprintln(m.out, err)
			}
		case <-retry:
		}
		m.queue = slices.DeleteFunc(m.queue, func(waiting *group) bool { return m.start(ctx, waiting) })
	}
}

// watch passes on the news of the Fleet's matches. The client reconnects by itself, so only a refusal is an error.
func (m *matchmaker) watch(ctx context.Context, events chan<- *billetv1.MatchEvent) error {
	request := &billetv1.WatchMatchesRequest{Namespace: m.namespace, Selectors: []*allocation.GameServerSelector{m.ready()}}
	for event, err := range m.billet.WatchMatches(ctx, request) {
		if err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
	return nil
}

func (m *matchmaker) hear(event *billetv1.MatchEvent) {
	switch event.GetType() {
	case billetv1.MatchEvent_SYNCED:
		fmt.Fprintln(m.out, "ready: type `play ann bob`")
	case billetv1.MatchEvent_CLUSTER_LOST: // its matches may well go on, so nobody is requeued
		fmt.Fprintf(m.out, "no news from %s: %s\n", cmp.Or(event.GetCluster(), "any region"), event.GetMessage())
	case billetv1.MatchEvent_ENDED:
		m.ended(event.GetMatch(), event.GetEnd().GetReason())
	}
}

// ended frees a match's players, and requeues them if it ended by accident.
func (m *matchmaker) ended(match *billetv1.Match, reason billetv1.MatchEnd_Reason) {
	var players []string
	for _, name := range match.GetLists()[playersList].GetValues() {
		// The list alone will not do: a game that failed to load was replaced, and its players were sent elsewhere.
		if seat := m.seats[name]; seat.GetCluster() == match.GetCluster() && seat.GetServer().GetGameServerName() == match.GetServerName() {
			players = append(players, name)
			delete(m.seats, name)
		}
	}
	if len(players) == 0 {
		return
	}
	fmt.Fprintf(m.out, "%s: the match ended: %v\n", strings.Join(players, ", "), reason)
	if reason == billetv1.MatchEnd_CRASHED || reason == billetv1.MatchEnd_NODE_LOST {
		m.enqueue(players)
	}
}

// play backfills a running match that has room for the whole party, or else queues it.
func (m *matchmaker) play(ctx context.Context, party []string) error {
	withRoom := []*allocation.GameServerSelector{m.running(&allocation.ListSelector{MinAvailable: int64(len(party))})}
	for match, err := range m.billet.Matches(ctx, &billetv1.ListMatchesRequest{Namespace: m.namespace, Selectors: withRoom}) {
		if err != nil { // a new match will do as well as one in a silent region
			fmt.Fprintln(m.out, err)
			break
		}
		// Others may have taken the seats since the list was made. The party then gets none of them.
		request := m.request(party, withRoom...)
		request.Cluster, request.ServerName = match.GetCluster(), match.GetServerName()
		err := m.seat(ctx, request, party, "backfilled")
		if err == nil || errors.Is(err, client.ErrUnknown) { // they may have seats, which `rejoin` finds
			return err
		}
	}
	m.enqueue(party)
	return nil
}

func (m *matchmaker) enqueue(party []string) {
	fmt.Fprintf(m.out, "%s: queued\n", strings.Join(party, ", "))
	for _, waiting := range m.queue {
		if len(waiting.players)+len(party) <= leastPlayers {
			waiting.players = append(waiting.players, party...)
			return
		}
	}
	m.queue = append(m.queue, &group{key: "match-" + rand.Text(), players: party})
}

// start gives a group a new match, and reports whether it has left the queue.
func (m *matchmaker) start(ctx context.Context, waiting *group) (left bool) {
	if len(waiting.players) < leastPlayers {
		return false
	}
	request := m.request(waiting.players, m.ready())
	request.Key, request.AcknowledgeWithin = waiting.key, durationpb.New(loadTime)
	err := m.seat(ctx, request, waiting.players, "started")
	if err != nil {
		fmt.Fprintf(m.out, "%s: still queued: %v\n", strings.Join(waiting.players, ", "), err)
	}
	return err == nil
}

// rejoin finds a player's match in whichever region it is, even one that this process did not start. If it is over, she gets a new one.
func (m *matchmaker) rejoin(ctx context.Context, name string) error {
	request := m.request([]string{name}, m.running(&allocation.ListSelector{ContainsValue: name}), m.ready())
	request.SelectorsFirst, request.AcknowledgeWithin = true, durationpb.New(loadTime)
	return m.seat(ctx, request, []string{name}, "rejoined")
}

func (m *matchmaker) seat(ctx context.Context, request *billetv1.AllocateRequest, players []string, how string) error {
	claimed, err := m.billet.Allocate(ctx, request)
	if err != nil {
		return err
	}
	for _, name := range players {
		m.seats[name] = claimed.AllocateResponse
	}
	fmt.Fprintf(m.out, "%s: %s on %s in %s\n", strings.Join(players, ", "), how, claimed.GetServer().GetGameServerName(), claimed.GetCluster())
	return nil
}

// request puts all of the players on a server's list, or none.
func (m *matchmaker) request(players []string, selectors ...*allocation.GameServerSelector) *billetv1.AllocateRequest {
	return &billetv1.AllocateRequest{AllOrNothing: true, Allocation: &allocation.AllocationRequest{
		Namespace:           m.namespace,
		MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: true},
		GameServerSelectors: selectors,
		Lists:               map[string]*allocation.ListAction{playersList: {AddValues: players}},
	}}
}

// ready selects the Fleet's free servers. To a list or a watch, which ignore the state, it selects the Fleet's matches.
func (m *matchmaker) ready() *allocation.GameServerSelector {
	return &allocation.GameServerSelector{MatchLabels: map[string]string{"agones.dev/fleet": m.fleet}}
}

// running selects the Fleet's matches by their players.
func (m *matchmaker) running(players *allocation.ListSelector) *allocation.GameServerSelector {
	selector := m.ready()
	selector.GameServerState = allocation.GameServerSelector_ALLOCATED
	selector.Lists = map[string]*allocation.ListSelector{playersList: players}
	return selector
}
