package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
)

const (
	// ranked is the Fleet that follows demand in the overflow region, and has an autoscaler of the same name.
	ranked              = "ranked"
	loadTime, idleAfter = 2 * time.Second, 3 * time.Second

	rankedFleet = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {namespace: ` + sandbox.Namespace + `, name: ` + ranked + `}
spec:
  replicas: %d
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      template:
        spec:
          containers: [{name: game, image: ` + sandbox.GameImage + `, env: [{name: LOAD_TIME, value: %s}]}]
`
	rankedAutoscaler = `
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {namespace: ` + sandbox.Namespace + `, name: ` + ranked + `}
spec:
  fleetName: ` + ranked + `
  policy: {type: Demand, demand: {maxReplicas: 10, idleAfter: %s}}
`
)

func (s *story) fromZero(ctx context.Context) error {
	region := s.federation.Region(overflow)
	if err := region.Apply(ctx, fmt.Appendf(nil, rankedFleet+"---"+rankedAutoscaler, 0, loadTime, idleAfter)); err != nil {
		return err
	}
	s.say("%s gets a Fleet, %s, with the Demand policy and no servers. Its game takes %s to load.", overflow, ranked, loadTime)
	if err := s.awaitZero(ctx); err != nil {
		return err
	}

	s.say("A request for it enters at %s, and waits.", entry)
	var m match
	request := s.rankedRequest()
	group, waiting := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		m, err = s.play(waiting, request, 2*patient)
		return err
	})
	group.Go(func() error {
		return s.quoteAutoscaler(waiting, "to ask for a server", func(status autoscalingv1.FleetAutoscalerStatus) bool {
			return status.DesiredReplicas > 0
		})
	})
	if err := group.Wait(); err != nil {
		return err
	}
	s.say("%s", m)
	if m.GetCluster() != overflow {
		return fmt.Errorf("only %s has that Fleet", overflow)
	}

	s.playing = nil
	if err := sandbox.Say(m.GetServer(), "EXIT"); err != nil {
		return err
	}
	s.say("The match ends. With no demand for %s (its idleAfter), the Fleet goes back to zero.", idleAfter)
	return s.awaitZero(ctx)
}

func (s *story) spill(ctx context.Context) error {
	const pace, shown = time.Second, 4
	if err := s.stockEntry(ctx); err != nil {
		return err
	}
	s.say("Boston's players start a %s match a second. %s is nearest, but only %s has servers for them.", ranked, overflow, entry)
	started, spilled, quoted := time.Now(), 0, false
	for ticks := time.Tick(pace); time.Since(started) < 2*patient; <-ticks {
		request := s.rankedRequest()
		request.Players = []*billetv1.Player{{LatencyMs: pings["Boston"]}}
		m, err := s.play(ctx, request, 2*patient)
		if err != nil {
			return err
		}
		status, words, err := s.autoscaler(ctx)
		if err != nil {
			return err
		}
		if !quoted && status.DesiredReplicas > 0 {
			s.say("%s's autoscaler: %s", overflow, words)
			quoted = true
		}
		if m.GetCluster() == overflow {
			s.say("%s", m)
			if spilled == 0 || !quoted {
				return fmt.Errorf("%s should have grown only for matches that spilled", overflow)
			}
			s.say("After %s the matches are back in %s. %d spilled meanwhile.", since(started), overflow, spilled)
			return nil
		}
		if spilled++; spilled <= shown {
			s.say("%s", m)
		}
		if err := s.finishMatches(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("%d matches spilled, and none came back to %s", spilled, overflow)
}

// stockEntry gives the entry region ranked servers, for matches to spill to.
func (s *story) stockEntry(ctx context.Context) error {
	const servers = 2
	if err := s.federation.Region(entry).Apply(ctx, fmt.Appendf(nil, rankedFleet, servers, time.Duration(0))); err != nil {
		return err
	}
	return sandbox.Await(ctx, entry+"'s "+ranked+" servers", func(ctx context.Context) error {
		status, err := s.billet.Status(ctx, &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		stocked := func(fleet *billetv1.FleetStatus) bool {
			return fleet.GetFleet() == ranked && fleet.GetReady() == servers
		}
		if err == nil && !slices.ContainsFunc(status.GetFleets(), stocked) {
			err = fmt.Errorf("it has %v", status.GetFleets())
		}
		return err
	})
}

func (s *story) rankedRequest() *billetv1.AllocateRequest {
	request := s.request()
	request.Allocation.GameServerSelectors[0].MatchLabels[agonesv1.FleetLabel] = ranked
	request.Wait = durationpb.New(2 * patient)
	return request
}

func (s *story) awaitZero(ctx context.Context) error {
	return s.quoteAutoscaler(ctx, "to have no servers", func(status autoscalingv1.FleetAutoscalerStatus) bool {
		return status.Demand != nil && status.DesiredReplicas == 0 && status.CurrentReplicas == 0
	})
}

// quoteAutoscaler waits for a status, and prints what the autoscaler says of it.
func (s *story) quoteAutoscaler(ctx context.Context, what string, holds func(autoscalingv1.FleetAutoscalerStatus) bool) error {
	return sandbox.Await(ctx, overflow+"'s autoscaler "+what, func(ctx context.Context) error {
		status, words, err := s.autoscaler(ctx)
		if err != nil {
			return err
		}
		if !holds(status) {
			return errors.New("it says: " + words)
		}
		s.say("%s's autoscaler: %s", overflow, words)
		return nil
	})
}

// autoscaler returns the status of the ranked Fleet's autoscaler, and the message of its Ready condition.
func (s *story) autoscaler(ctx context.Context) (status autoscalingv1.FleetAutoscalerStatus, words string, err error) {
	var scaler autoscalingv1.FleetAutoscaler
	err = s.federation.Region(overflow).Client.Get(ctx, client.ObjectKey{Namespace: sandbox.Namespace, Name: ranked}, &scaler)
	if ready := meta.FindStatusCondition(scaler.Status.Conditions, "Ready"); ready != nil {
		words = ready.Message
	}
	return scaler.Status, words, err
}
