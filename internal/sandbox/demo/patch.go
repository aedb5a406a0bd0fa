package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/release"
	"github.com/billet-project/billet/internal/sandbox"
)

const (
	badRelease, firstWave, firstShare = "1.1", favorite, "25%"

	gameRollout = `
apiVersion: billet.dev/v1
kind: FleetRollout
metadata: {namespace: ` + sandbox.Namespace + `, name: ` + sandbox.Fleet + `}
spec:
  fleetName: ` + sandbox.Fleet + `
  waves: [[` + firstWave + `], [` + entry + `, ` + overflow + `]]
  steps: [{share: ` + firstShare + `, matches: 10}]
`
	badFleet = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {namespace: ` + sandbox.Namespace + `, name: ` + sandbox.Fleet + `}
spec:
  replicas: %d
  template:
    metadata: {labels: {` + release.VersionLabel + `: "` + badRelease + `"}}
    spec:
      ports: [{name: default, containerPort: 7654}]
      template:
        spec:
          containers: [{name: game, image: ` + sandbox.GameImage + `, env: [{name: CRASH_ON_PLAY, value: "true"}]}]
`
)

func (s *story) badPatch(ctx context.Context) error {
	if err := s.applyEverywhere(ctx, []byte(gameRollout)); err != nil {
		return err
	}
	if err := s.awaitComplete(ctx); err != nil {
		return err
	}
	s.say("Each region gets the same FleetRollout: %s goes first, and gives a release %s of its new matches.", firstWave, firstShare)
	request, err := s.requestBoundFor(ctx, firstWave)
	if err != nil {
		return err
	}
	early, err := s.play(ctx, request, patient)
	if err != nil {
		return err
	}
	s.say("%s  (plays throughout)", early)

	stopCounting, err := s.countBadServers(ctx)
	if err != nil {
		return err
	}
	err = s.releaseBadBuild(ctx)
	started, countErr := stopCounting()
	if err := errors.Join(err, countErr); err != nil {
		return err
	}
	s.say("Servers of %s ever started: %d in %s, %d in %s and %d in %s.",
		badRelease, started[firstWave], firstWave, started[entry], entry, started[overflow], overflow)
	if started[firstWave] == 0 || started[entry]+started[overflow] > 0 {
		return fmt.Errorf("only %s should have started any", firstWave)
	}

	if err := s.applyEverywhere(ctx, s.federation.Region(entry).GameFleet()); err != nil {
		return err
	}
	if err := s.awaitComplete(ctx); err != nil {
		return err
	}
	if err := s.checkPlaying(ctx, early); err != nil {
		return err
	}
	s.say("The edit is reverted, and every region is Complete again. %s is still playing.", early.key)
	return nil
}

// releaseBadBuild plays matches until every region has stopped the release.
func (s *story) releaseBadBuild(ctx context.Context) error {
	const pace = 150 * time.Millisecond
	if err := s.applyEverywhere(ctx, fmt.Appendf(nil, badFleet, serversPerRegion)); err != nil {
		return err
	}
	s.say("Release %s, which crashes at its first player, is applied to all three at once. Matches keep coming.", badRelease)
	applied, played, crashed := time.Now(), 0, 0
	for ticks := time.Tick(pace); ; <-ticks {
		m, bad, err := s.playBriefly(ctx)
		if err != nil {
			return err
		}
		if played++; bad {
			crashed++
			s.say("%s  (crashes)", m)
		}
		regions, err := s.progress(ctx)
		if err != nil {
			return err
		}
		if !stopped(regions) {
			if time.Since(applied) > 3*patient {
				return fmt.Errorf("the release has not stopped: %v", regions)
			}
			continue
		}
		s.say("After %s it has stopped. All %d requests got a server, and %d of those ran %s.", since(applied), played, crashed, badRelease)
		for _, region := range regions {
			s.say("%-8s  %-10s  %s", region.GetCluster(), region.GetProgress().GetPhase(), region.GetProgress().GetMessage())
		}
		return nil
	}
}

// playBriefly plays one match to its end, and reports whether the bad release hosted it.
func (s *story) playBriefly(ctx context.Context) (m match, bad bool, err error) {
	if m, err = s.play(ctx, s.request(), patient); err != nil {
		return m, false, err
	}
	s.playing = s.playing[:len(s.playing)-1]
	if m.GetServer().GetMetadata().GetLabels()[release.VersionLabel] == badRelease {
		return m, true, nil
	}
	if err = s.federation.Region(m.GetCluster()).Rematch(ctx, m.GetServer()); err != nil {
		// Once it is Ready again, the Fleet may remove it to make room for the release.
		if server, getErr := s.serverOf(ctx, m); apierrors.IsNotFound(getErr) || leaving(server) {
			err = nil
		}
	}
	return m, false, err
}

// stopped reports whether the first wave has rolled the release back for its crashes, and the others wait, knowing that.
func stopped(regions []*billetv1.ClusterRollout) bool {
	for _, region := range regions {
		p := region.GetProgress()
		holds := p.GetPhase() == string(rolloutv1.Waiting) && strings.Contains(p.GetMessage(), "rolled it back")
		if region.GetCluster() == firstWave {
			holds = p.GetPhase() == string(rolloutv1.RolledBack) && p.GetReason() == "MatchesFailed"
		}
		if !holds || p.GetRelease() != badRelease {
			return false
		}
	}
	return len(regions) == len(Regions)
}

// progress is every region's release, as the entry region hears of it.
func (s *story) progress(ctx context.Context) ([]*billetv1.ClusterRollout, error) {
	status, err := s.billet.Status(ctx, &billetv1.StatusRequest{Namespace: sandbox.Namespace})
	if len(status.GetRollouts()) == 0 {
		return nil, err
	}
	return status.GetRollouts()[0].GetClusters(), nil
}

func (s *story) awaitComplete(ctx context.Context) error {
	return sandbox.Await(ctx, "every region to run the good release", func(ctx context.Context) error {
		regions, err := s.progress(ctx)
		unfinished := func(region *billetv1.ClusterRollout) bool {
			return region.GetProgress().GetPhase() != string(rolloutv1.Complete) || region.GetProgress().GetRelease() == badRelease
		}
		if err == nil && (len(regions) != len(Regions) || slices.ContainsFunc(regions, unfinished)) {
			err = fmt.Errorf("they say %v", regions)
		}
		return err
	})
}

func (s *story) applyEverywhere(ctx context.Context, manifest []byte) error {
	for _, region := range s.federation.Regions {
		if err := region.Apply(ctx, manifest); err != nil {
			return err
		}
	}
	return nil
}

// countBadServers watches, so that it misses no server however briefly that exists. Stop returns the counts by region.
func (s *story) countBadServers(ctx context.Context) (stop func() (map[string]int, error), err error) {
	var watches []watch.Interface
	var counting errgroup.Group
	var stopping atomic.Bool
	added := make([]int, len(s.federation.Regions))
	stop = func() (map[string]int, error) {
		stopping.Store(true)
		for _, w := range watches {
			w.Stop()
		}
		err := counting.Wait()
		byRegion := map[string]int{}
		for i, region := range s.federation.Regions {
			byRegion[region.Name] = added[i]
		}
		return byRegion, err
	}
	for i, region := range s.federation.Regions {
		w, err := region.Client.Watch(ctx, &agonesv1.GameServerList{}, client.MatchingLabels{release.VersionLabel: badRelease})
		if err != nil {
			_, _ = stop()
			return nil, err
		}
		watches = append(watches, w)
		counting.Go(func() error {
			for event := range w.ResultChan() {
				if event.Type == watch.Added {
					added[i]++
				}
			}
			if !stopping.Load() {
				return fmt.Errorf("the watch on %s's servers ended early", region.Name)
			}
			return nil
		})
	}
	return stop, nil
}

func (s *story) checkPlaying(ctx context.Context, m match) error {
	server, err := s.serverOf(ctx, m)
	if err != nil {
		return err
	}
	if server.Status.State != agonesv1.StateAllocated || leaving(server) {
		return fmt.Errorf("%s was ended: its server is %s", m.key, server.Status.State)
	}
	return sandbox.Say(m.GetServer(), "still here")
}

func (s *story) serverOf(ctx context.Context, m match) (server agonesv1.GameServer, err error) {
	err = s.federation.Region(m.GetCluster()).Client.Get(ctx, client.ObjectKey{Namespace: sandbox.Namespace, Name: m.name()}, &server)
	return server, err
}

func leaving(server agonesv1.GameServer) bool {
	return server.DeletionTimestamp != nil || server.Status.State == agonesv1.StateShutdown
}
