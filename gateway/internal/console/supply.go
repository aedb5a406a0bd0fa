package console

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/spelling"
)

const (
	supplyStep, supplyKept = 5 * time.Second, 5 * time.Minute
	// maxSampled bounds the namespaces that are sampled.
	maxSampled = 32
)

// Supply keeps the last minutes of each Fleet's servers, so that a page has them as soon as it opens.
type Supply struct {
	// Read gives a namespace's Fleets as they are now.
	Read func(ctx context.Context, namespace string) []*billetv1.FleetStatus

	mu sync.Mutex
	// viewed has when a page last asked for a namespace.
	viewed map[string]time.Time
	// samples are by namespace, then by Fleet, and the oldest comes first.
	samples map[string]map[string][]sample
}

// sample names its counts as FleetStatus does.
type sample struct {
	at          time.Time
	AgoSeconds  float64 `json:"agoSeconds"`
	InUse       uint32  `json:"inUse"`
	Ready       uint32  `json:"ready"`
	Starting    uint32  `json:"starting"`
	Wanted      uint32  `json:"wanted"`
	MaxReplicas uint32  `json:"maxReplicas"`
}

type fleetSamples struct {
	Fleet   string   `json:"fleet"`
	Samples []sample `json:"samples"`
}

func (s *Supply) run(ctx context.Context, offered func() []string) {
	for ticks := time.Tick(supplyStep); ; {
		select {
		case <-ticks:
			s.sample(ctx, s.choose(offered()))
		case <-ctx.Done():
			return
		}
	}
}

// choose puts the namespaces that pages show before those that they only offer.
func (s *Supply) choose(offered []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.viewed, func(_ string, at time.Time) bool { return time.Since(at) > supplyKept })
	chosen := slices.Collect(maps.Keys(s.viewed))
	for _, namespace := range offered {
		if len(chosen) < maxSampled && !slices.Contains(chosen, namespace) {
			chosen = append(chosen, namespace)
		}
	}
	return chosen
}

// sample forgets whatever it does not read, so a Fleet that is deleted and made again starts with no past.
func (s *Supply) sample(ctx context.Context, namespaces []string) {
	next := map[string]map[string][]sample{}
	for _, namespace := range namespaces {
		next[namespace] = map[string][]sample{}
		for _, fleet := range s.Read(ctx, namespace) {
			past := s.samples[namespace][fleet.GetFleet()] // nothing else writes it
			for len(past) > 0 && time.Since(past[0].at) >= supplyKept {
				past = past[1:]
			}
			next[namespace][fleet.GetFleet()] = append(past, sample{
				at: time.Now(), InUse: fleet.GetInUse(), Ready: fleet.GetReady(), Starting: fleet.GetStarting(),
				Wanted: fleet.GetWanted(), MaxReplicas: fleet.GetAutoscaler().GetMaxReplicas(),
			})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.samples = next
}

// report also has the namespace sampled from now on. It gives ages, since the browser's clock may differ from this one.
func (s *Supply) report(namespace string) []fleetSamples {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view(spelling.Clip(namespace))
	report := []fleetSamples{}
	for _, fleet := range slices.Sorted(maps.Keys(s.samples[namespace])) {
		samples := slices.Clone(s.samples[namespace][fleet])
		for i := range samples {
			samples[i].AgoSeconds = time.Since(samples[i].at).Round(100 * time.Millisecond).Seconds()
		}
		report = append(report, fleetSamples{fleet, samples})
	}
	return report
}

func (s *Supply) view(namespace string) {
	if s.viewed == nil {
		s.viewed = map[string]time.Time{}
	}
	s.viewed[namespace] = time.Now()
	if len(s.viewed) > maxSampled {
		delete(s.viewed, slices.MinFunc(slices.Collect(maps.Keys(s.viewed)), func(a, b string) int { return s.viewed[a].Compare(s.viewed[b]) }))
	}
}
