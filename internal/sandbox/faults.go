package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox/link"
)

// Link carries the connections that one region's allocators open to another region.
func (f *Federation) Link(from, to string) *link.Link { return f.links[[2]string{from, to}] }

// Delay sets the round trip between two regions, whichever connects.
func (f *Federation) Delay(a, b string, roundTrip, jitter time.Duration) {
	f.Link(a, b).Delay(roundTrip, jitter)
	f.Link(b, a).Delay(roundTrip, jitter)
}

// CutOneWay silences every byte that travels from one region to another, whichever opened the connection.
func (f *Federation) CutOneWay(from, to string) {
	f.Link(from, to).CutRequests()
	f.Link(to, from).CutReplies()
}

// Isolate silently cuts a region off from every other region and from callers.
func (f *Federation) Isolate(name string) {
	f.Region(name).Endpoint.Cut()
	for ends, l := range f.links {
		if ends[0] == name || ends[1] == name {
			l.Cut()
		}
	}
}

// Setenv adds NAME=value to the environment of the process's later runs.
func (s *Service) Setenv(setting string) { s.spec.Env = append(slices.Clip(s.spec.Env), setting) }

// Mend mends every link and thaws every process. It starts none, and does not wait.
func (f *Federation) Mend() (err error) {
	for _, l := range f.links {
		err = errors.Join(err, l.Heal())
	}
	for _, region := range f.Regions {
		err = errors.Join(err, region.Endpoint.Heal())
		region.APIServer.Thaw()
		for _, service := range region.services() {
			service.Thaw()
		}
	}
	return err
}

// Heal is Mend, but also starts the processes that have ended, and waits as AwaitHealthy does.
func (f *Federation) Heal(ctx context.Context) error {
	err := f.Mend()
	for _, region := range f.Regions {
		for _, service := range region.services() {
			err = errors.Join(err, service.Start(ctx))
		}
	}
	if err != nil {
		return err
	}
	return f.AwaitHealthy(ctx)
}

// AwaitHealthy waits until every allocator sees all its fellow replicas, and finds every region usable
// that its policy does not drain.
func (f *Federation) AwaitHealthy(ctx context.Context) error {
	for _, region := range f.Regions {
		for _, allocator := range region.Allocators {
			conn, err := f.Dial(allocator.Addr)
			if err != nil {
				return err
			}
			err = Await(ctx, region.Name+"'s "+allocator.name+" to be in touch", func(ctx context.Context) error {
				status, err := billetv1.NewAllocatorClient(conn).Status(ctx, &billetv1.StatusRequest{Namespace: Namespace})
				if err != nil {
					return err
				}
				return f.healthy(region, status)
			})
			if err := errors.Join(err, conn.Close()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Federation) healthy(region *Region, status *billetv1.StatusResponse) error {
	if seen := status.GetReplicas(); len(region.Allocators) > 1 && len(seen) != len(region.Allocators) {
		return fmt.Errorf("it sees the replicas %v", seen)
	}
	policies := map[string]*billetv1.PolicyStatus{}
	for _, policy := range status.GetPolicies() {
		policies[policy.GetPolicy()] = policy
	}
	for _, peer := range f.Regions {
		if policy, known := policies[peer.Name]; !known {
			return fmt.Errorf("it has no policy %s", peer.Name)
		} else if !policy.GetReady() && policy.GetWeight() > 0 {
			return fmt.Errorf("policy %s: %s: %s", peer.Name, policy.GetReason(), policy.GetMessage())
		}
	}
	return nil
}
