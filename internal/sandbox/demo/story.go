package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/sandbox"
)

type story struct {
	federation *sandbox.Federation
	billet     billetv1.AllocatorClient
	out        io.Writer
	// matches counts the keys used so far, and playing holds the matches that have not finished.
	matches int
	playing []match
}

func (s *story) tell(ctx context.Context) error {
	started := time.Now()
	for i, step := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"A matchmaker asks one endpoint for servers, and the weights split them", s.weights},
		{"The preferred regions run out, and the next priority takes over", s.overflow},
		{"A region is cut off, and requests still meet their deadline", s.outage},
		{"A match ends, and its Fleet replaces the server", s.replacement},
		{"Players' latencies choose the region", s.latency},
		{"A bad patch goes to every region, and stops by itself in the first", s.badPatch},
		{"A Fleet of zero starts a server for a request from another region", s.fromZero},
		{"Matches spill out of an empty region, which grows and gets them back", s.spill},
	} {
		fmt.Fprintf(s.out, "\n%d. %s\n", i+1, step.title)
		err := s.settle(ctx)
		if err == nil {
			err = step.play(ctx)
		}
		if err == nil {
			err = s.finishMatches(ctx)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	if err := s.tidy(ctx); err != nil {
		return fmt.Errorf("tidying up: %w", err)
	}
	fmt.Fprintf(s.out, "\nEvery step went as told, in %.0f s.\n", time.Since(started).Seconds())
	return nil
}

// tidy removes what the story added, so that the tutorial finds the same regions with or without it.
func (s *story) tidy(ctx context.Context) error {
	inNamespace := client.InNamespace(sandbox.Namespace)
	for _, region := range s.federation.Regions {
		fleet := &agonesv1.Fleet{ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: ranked}}
		err := errors.Join(
			region.Client.DeleteAllOf(ctx, &rolloutv1.FleetRollout{}, inNamespace),
			region.Client.DeleteAllOf(ctx, &autoscalingv1.FleetAutoscaler{}, inNamespace),
			client.IgnoreNotFound(region.Client.Delete(ctx, fleet)))
		if err != nil {
			return err
		}
	}
	return s.settle(ctx)
}

func (s *story) say(format string, args ...any) { fmt.Fprintf(s.out, "   "+format+"\n", args...) }

func (s *story) weights(ctx context.Context) error {
	const total, shown, leeway = 100, 4, 15
	s.say("Any region's endpoint serves them all. This one is %s's, over mutual TLS.", entry)
	got := map[string]int{}
	for i := range total {
		m, err := s.play(ctx, s.request(), patient)
		if err != nil {
			return err
		}
		got[m.GetCluster()]++
		if i < shown {
			s.say("%s", m)
		} else if i == shown {
			s.say("... and %d more. Each server answers a UDP packet, then returns to Ready.", total-shown)
		}
		if err := s.finishMatches(ctx); err != nil {
			return err
		}
	}
	s.say("Of %d matches, %s got %d, %s %d and %s %d.", total, entry, got[entry], favorite, got[favorite], overflow, got[overflow])
	if want := int(Regions[1].Weight); got[favorite] < want-leeway || got[favorite] > want+leeway || got[overflow] > 0 {
		return fmt.Errorf("%s should get about %d, and %s none", favorite, want, overflow)
	}
	return nil
}

func (s *story) overflow(ctx context.Context) error {
	const preferred = 2 * serversPerRegion
	for i := range preferred + 2 {
		if i == preferred {
			s.say("Both regions of priority 1 are now full.")
		}
		m, err := s.play(ctx, s.request(), patient)
		if err != nil {
			return err
		}
		s.say("%s", m)
		if (m.GetCluster() == overflow) != (i >= preferred) {
			return fmt.Errorf("%s should be used exactly when the others are full", overflow)
		}
	}
	return nil
}

func (s *story) outage(ctx context.Context) error {
	const deadline = 2 * time.Second
	var requests []*billetv1.AllocateRequest
	for range serversPerRegion {
		request, err := s.requestBoundFor(ctx, favorite)
		if err != nil {
			return err
		}
		requests = append(requests, request)
	}
	s.federation.Isolate(favorite)
	s.say("%s goes silent. It is the first choice for these matches, which have %s each.", favorite, deadline)
	for _, request := range requests {
		m, err := s.play(ctx, request, deadline)
		if err != nil {
			return err
		}
		s.say("%s", m)
		if m.GetCluster() == favorite {
			return errors.New("a region that is cut off answered")
		}
	}
	healed := time.Now()
	if err := s.federation.Heal(ctx); err != nil {
		return err
	}
	s.say("The network heals, and %s is back in use after %s.", favorite, since(healed))
	return nil
}

func (s *story) replacement(ctx context.Context) error {
	m, err := s.play(ctx, s.request(), patient)
	if err != nil {
		return err
	}
	s.say("%s", m)
	region := s.federation.Region(m.GetCluster())
	before, err := region.Servers(ctx)
	if err != nil {
		return err
	}
	s.playing = nil
	ended := time.Now()
	if err := sandbox.Say(m.GetServer(), "EXIT"); err != nil {
		return err
	}
	s.say("The game calls Shutdown and exits.")
	return sandbox.Await(ctx, "the Fleet to replace "+m.name(), func(ctx context.Context) error {
		after, err := region.Servers(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(after, named(m.name())) {
			return errors.New("it is still there")
		}
		for _, server := range after {
			if server.Status.State == agonesv1.StateReady && !slices.ContainsFunc(before, named(server.Name)) {
				s.say("After %s it is gone, and %s is Ready in its place.", since(ended), server.Name)
				return nil
			}
		}
		return errors.New("no new server is Ready")
	})
}

func named(name string) func(agonesv1.GameServer) bool {
	return func(server agonesv1.GameServer) bool { return server.Name == name }
}

// pings are in milliseconds, from a city to each region.
var pings = map[string]map[string]uint32{
	"Boston":   {entry: 75, favorite: 105, overflow: 12},
	"Chicago":  {entry: 95, favorite: 120, overflow: 22},
	"Helsinki": {entry: 42, favorite: 9, overflow: 115},
	"Oslo":     {entry: 33, favorite: 11, overflow: 100},
}

func (s *story) latency(ctx context.Context) error {
	for _, party := range []struct{ a, b, want, why string }{
		{"Boston", "Chicago", overflow, "nearest to both, though its priority is lower"},
		{"Helsinki", "Oslo", favorite, "nearest to both"},
		{"Boston", "Helsinki", entry, "nearest to neither, but the best for the worse off"},
	} {
		request := s.request()
		request.Players = []*billetv1.Player{{LatencyMs: pings[party.a]}, {LatencyMs: pings[party.b]}}
		m, err := s.play(ctx, request, patient)
		if err != nil {
			return err
		}
		if m.GetCluster() != party.want {
			return fmt.Errorf("players in %s and %s got %s, not %s", party.a, party.b, m.GetCluster(), party.want)
		}
		s.say("%s (%d ms) and %s (%d ms) play in %s: %s.", party.a, pings[party.a][party.want], party.b, pings[party.b][party.want], party.want,
			party.why)
	}
	return nil
}
