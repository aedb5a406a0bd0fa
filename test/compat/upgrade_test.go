//go:build compat

package compat

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/crds"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const (
	systemNamespace = "billet-system"
	// fleetSize counts Allocated servers too.
	fleetSize = 10
	// todaysSidecar is the flag that an upgrade changes on a controller.
	todaysSidecar = "--sidecar-image=" + sandbox.NextSidecarImage
)

// upgrade is two regions, of two allocators each, on their way from the release to today's code.
type upgrade struct {
	*sandbox.Federation
	eu, us           *sandbox.Region
	release, current sandbox.Programs
	trustDir         string
	load             *load
	// lasting are the matches that must run from when they start to the end of the test.
	lasting []*match
}

func TestUpgrade(t *testing.T) {
	t.Parallel()
	u := startRelease(t)
	eu, us, ctx := u.eu, u.us, t.Context()
	step := func(name string, do func(t *testing.T)) {
		if !t.Run(name, func(t *testing.T) { do(t); u.check(t) }) {
			t.FailNow()
		}
	}
	sets := u.sets(t)
	unconfirmed := u.startReleasedMatches(t)
	u.load = startLoad(t, u.Federation)

	step("today's replicas join the release's", func(t *testing.T) {
		leader := leaderOf(t, eu)
		require.NoError(t, eu.Apply(ctx, crds.Manifest()))
		require.NoError(t, u.StartSecondController(ctx, eu, u.current.Billet, todaysSidecar))
		require.NoError(t, eu.Allocators[1].Replace(ctx, u.current.Billet))
		u.repeatRelease(t, eu.Allocators[1], eu)
		u.rejoinInUS(t, eu.Allocators[1])
		u.load.awaitRound(t)
		require.Equal(t, leader, leaderOf(t, eu), "today's controller took a lease that was held")
	})
	// A namespace's owner depends on addresses alone, so between them these two steps have each version forward to the other.
	step("the versions change places", func(t *testing.T) {
		require.NoError(t, eu.Controller.Stop())
		u.keepMatchWithTodaysSidecar(t, eu)
		leader := leaderOf(t, eu)
		require.NoError(t, eu.Controller.Start(ctx))
		require.NoError(t, eu.Allocators[0].Replace(ctx, u.current.Billet))
		require.NoError(t, u.AwaitHealthy(ctx))
		require.NoError(t, eu.Allocators[1].Replace(ctx, u.release.Billet))
		u.repeatRelease(t, eu.Allocators[0], eu)
		u.rejoinInUS(t, eu.Allocators[0])
		u.load.awaitRound(t)
		require.Equal(t, leader, leaderOf(t, eu), "the released controller took a lease that was held")
	})
	step("today's region federates with the release's", func(t *testing.T) {
		require.NoError(t, eu.Controller.Replace(ctx, u.current.Billet, todaysSidecar))
		require.NoError(t, eu.Allocators[1].Replace(ctx, u.current.Billet))
		u.takeBack(t, u.strand(t, eu, us))
		u.takeBack(t, u.strand(t, us, eu))
		u.repeatRelease(t, eu.Allocators[0], us)
		u.renewTrust(t)
		u.awaitOlder(t, eu, us)
	})
	step("the last region is upgraded with a take-back pending", func(t *testing.T) {
		pending := u.strand(t, us, eu)
		require.NoError(t, us.Apply(ctx, crds.Manifest()))
		for _, allocator := range us.Allocators {
			require.NoError(t, allocator.Replace(ctx, u.current.Billet))
			u.repeatRelease(t, eu.Allocators[0], us)
			u.load.awaitRound(t)
		}
		require.NoError(t, us.Controller.Replace(ctx, u.current.Billet, todaysSidecar))
		u.takeBack(t, pending)
		u.keepMatchWithTodaysSidecar(t, us)
	})

	u.load.stop(t)
	require.Equal(t, sets, u.sets(t), "the upgrade rolled a Fleet")
	u.endReleasedMatches(t, unconfirmed)
}

// awaitOlder checks that today's region does not take the release's silence about FleetRollouts for consent.
func (u *upgrade) awaitOlder(t *testing.T, todays, released *sandbox.Region) {
	rollout := &rolloutv1.FleetRollout{
		ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "patch"},
		Spec:       rolloutv1.FleetRolloutSpec{FleetName: "another", Waves: []rolloutv1.Wave{{released.Name}}},
	}
	require.NoError(t, todays.Client.Create(t.Context(), rollout))
	sandboxtest.Eventually(t, released.Name+" to show as Older", func() error {
		require.NoError(t, todays.Client.Get(t.Context(), types.NamespacedName{Namespace: rollout.Namespace, Name: rollout.Name}, rollout))
		if heard := rollout.Status.Federation; heard == nil || len(heard.Clusters) != 1 || heard.Clusters[0].Silence != rolloutv1.Older {
			return fmt.Errorf("the status has %+v", heard)
		}
		return nil
	})
}

// startRelease runs nothing of today's: the programs, the resources and the trust directory are all the release's.
func startRelease(t *testing.T) *upgrade {
	u := &upgrade{release: releasedPrograms(t), current: sandboxtest.Programs(t), trustDir: filepath.Join(t.TempDir(), "trust")}
	u.trust(t, u.release, "init")
	u.trust(t, u.release, "region", "eu=127.0.0.1", "us=127.0.0.1")
	u.trust(t, u.release, "matchmaker", "matchmaker")

	options := sandbox.FederationOptions{Programs: u.release, Manifest: []byte(run(t, "", u.release.Billet, "crds")), TrustDir: u.trustDir}
	options.Programs.NextSidecar = u.current.Sidecar
	for _, name := range []string{"eu", "us"} {
		options.Regions = append(options.Regions, sandbox.RegionOptions{Name: name, Allocators: 2, Servers: fleetSize})
	}
	var err error
	u.Federation, err = sandbox.StartFederation(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(u.LastWords(context.Background()))
		}
		u.Close()
	})
	u.eu, u.us = u.Region("eu"), u.Region("us")
	return u
}

func (u *upgrade) trust(t *testing.T, version sandbox.Programs, args ...string) string {
	t.Helper()
	return run(t, "", version.Billet, append([]string{"trust", "--dir", u.trustDir}, args...)...)
}

func (u *upgrade) start(t *testing.T, via *client.Client, request *billetv1.AllocateRequest) *match {
	t.Helper()
	m, err := startMatch(t.Context(), u.Federation, via, request)
	require.NoError(t, err)
	return m
}

// startReleasedMatches leaves each kind of claim record: local, remote, joined, and one that awaits Confirm.
func (u *upgrade) startReleasedMatches(t *testing.T) (unconfirmed *match) {
	via := matchmaker(t, u.Federation, u.eu.Endpoint.Addr())
	for _, region := range u.Regions {
		host := u.start(t, via, request(newKey(), region.Name))
		join := request(newKey(), region.Name)
		join.Allocation.GameServerSelectors = []*allocation.GameServerSelector{
			{GameServerState: allocation.GameServerSelector_ALLOCATED, MatchLabels: host.request.GetAllocation().GetMetadata().GetLabels()},
		}
		u.lasting = append(u.lasting, host, u.start(t, via, join))
	}
	confirming := request(newKey(), u.us.Name)
	confirming.ConfirmWithin = durationpb.New(10 * time.Minute)
	return u.start(t, via, confirming)
}

// endReleasedMatches has today's allocator and controller see out games that still have the released sidecar.
func (u *upgrade) endReleasedMatches(t *testing.T, unconfirmed *match) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	via := matchmaker(t, u.Federation, u.eu.Endpoint.Addr())
	confirmed, err := via.Confirm(ctx, sandbox.Namespace, unconfirmed.key())
	require.NoError(t, err)
	require.Equal(t, unconfirmed.name(), confirmed.GetServer().GetGameServerName())
	require.NoError(t, unconfirmed.running(ctx))
	require.NoError(t, unconfirmed.region.Rematch(ctx, unconfirmed.server))

	shared := u.lasting[0]
	_, err = via.Release(ctx, sandbox.Namespace, shared.key())
	refusal, _ := errors.AsType[*client.Error](err)
	require.NotNil(t, refusal, "%s is shared, and was released", shared)
	require.Equal(t, billetv1.Failure_SERVER_SHARED, refusal.Reason)
	require.NoError(t, sandbox.Say(shared.server, "EXIT"))
	require.NoError(t, shared.gone(ctx))
}

// keepMatchWithTodaysSidecar plays through the region's older servers until today's controller has made one.
func (u *upgrade) keepMatchWithTodaysSidecar(t *testing.T, region *sandbox.Region) {
	via := matchmaker(t, u.Federation, region.Endpoint.Addr())
	for range 2 * fleetSize {
		m := u.start(t, via, request(newKey(), region.Name))
		pod, err := m.pod(t.Context())
		require.NoError(t, err)
		if pod.Spec.InitContainers[0].Image == sandbox.NextSidecarImage {
			u.lasting = append(u.lasting, m)
			return
		}
		require.NoError(t, sandbox.Say(m.server, "EXIT"))
	}
	t.Fatalf("no server in %s has today's sidecar", region.Name)
}

// repeatRelease has one of today's allocators release a named server twice. The key has a new match by the second time,
// which must be spared even though released allocators know nothing of the name.
func (u *upgrade) repeatRelease(t *testing.T, todays *sandbox.Service, in *sandbox.Region) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	via, key := matchmaker(t, u.Federation, todays.Addr), newKey()
	release := func(m *match) error {
		named := &billetv1.KeyRequest{Namespace: sandbox.Namespace, Key: key, Cluster: in.Name, ServerName: m.name()}
		_, err := via.ReleaseServer(ctx, named)
		return err
	}
	first := u.start(t, via, request(key, in.Name))
	require.NoError(t, release(first))
	next := u.start(t, matchmaker(t, u.Federation, in.Endpoint.Addr()), first.request)
	require.NotEqual(t, first.name(), next.name())

	require.ErrorIs(t, release(first), client.ErrKeyNotFound)
	require.NoError(t, next.running(ctx))
	require.NoError(t, release(next))
	require.NoError(t, next.gone(ctx))
}

// renewTrust reissues every identity from the released CA. The running allocators of both versions take up the new files.
func (u *upgrade) renewTrust(t *testing.T) {
	require.Contains(t, u.trust(t, u.current, "region", "eu=127.0.0.1"), "already issued")
	require.Equal(t, u.trust(t, u.release, "policies"), u.trust(t, u.current, "policies"))
	u.trust(t, u.current, "renew")
	for _, region := range u.Regions {
		renewed, err := sandbox.LoadTLS(region.TLSDir)
		require.NoError(t, err)
		for _, allocator := range region.Allocators {
			sandboxtest.Eventually(t, "the renewed certificate", func() error {
				conn, err := tls.Dial("tcp", allocator.Addr, u.MatchmakerTLS)
				if err != nil {
					return err
				}
				defer conn.Close()
				if !bytes.Equal(conn.ConnectionState().PeerCertificates[0].Raw, renewed.Certificates[0].Certificate[0]) {
					return errors.New(region.Name + " serves the old one")
				}
				return nil
			})
		}
	}
}

// check has every allocator find every lasting match, and serve each region's keys with the others.
func (u *upgrade) check(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, u.AwaitHealthy(ctx))
	var entries []entry
	for _, region := range u.Regions {
		for _, allocator := range region.Allocators {
			conn := sandboxtest.Dial(t, u.Federation, allocator.Addr)
			entries = append(entries, entry{matchmaker(t, u.Federation, allocator.Addr), billetv1.NewAllocatorClient(conn)})
		}
	}
	for _, m := range u.lasting {
		u.findEverywhere(t, m, entries)
	}
	for i, first := range entries {
		// Two on is an allocator of the other region.
		second := entries[(i+2)%len(entries)]
		for _, region := range u.Regions {
			confirming := request(newKey(), region.Name)
			confirming.ConfirmWithin = durationpb.New(patience)
			m := u.start(t, first.Client, confirming)
			_, err := second.Confirm(ctx, sandbox.Namespace, m.key())
			require.NoError(t, err, m)
			u.findEverywhere(t, m, entries)
			_, err = second.Release(ctx, sandbox.Namespace, m.key())
			require.NoError(t, err, m)
			claimed, err := claimedBy(ctx, region, m.key())
			require.NoError(t, err)
			require.Empty(t, claimed, "%s was released", m)
		}
	}
	u.load.awaitRound(t)

	// The released command line has the released Go client inside.
	m := u.lasting[len(u.lasting)-1]
	require.Contains(t, run(t, "", u.release.Billet, "lookup", m.key(), "--namespace", sandbox.Namespace,
		"--endpoint", u.eu.Endpoint.Addr(), "--tls-dir", u.MatchmakerDir, "--timeout", patience.String()), m.name())
}

// entry is one allocator, through the Go client and bare.
type entry struct {
	*client.Client
	api billetv1.AllocatorClient
}

// findEverywhere retries a match's request with the other region's policy, so that only the key can lead to its server.
func (u *upgrade) findEverywhere(t *testing.T, m *match, entries []entry) {
	t.Helper()
	other := map[*sandbox.Region]*sandbox.Region{u.eu: u.us, u.us: u.eu}[m.region]
	elsewhere := proto.CloneOf(m.request)
	elsewhere.Allocation.MultiClusterSetting = request(m.key(), other.Name).GetAllocation().GetMultiClusterSetting()
	for _, e := range entries {
		sandboxtest.Eventually(t, "news of "+m.String(), func() error {
			explained, err := e.api.Explain(t.Context(), elsewhere)
			if err == nil && explained.GetKeyCluster() != m.region.Name {
				return fmt.Errorf("its key is thought to be in %q", explained.GetKeyCluster())
			}
			return err
		})
		require.NoError(t, m.retry(t.Context(), e.Client, elsewhere))
	}
	require.NoError(t, m.running(t.Context()))
}

func leaderOf(t *testing.T, region *sandbox.Region) string {
	t.Helper()
	lease, err := region.Core.CoordinationV1().Leases(systemNamespace).Get(t.Context(), "billet-controller", metav1.GetOptions{})
	require.NoError(t, err)
	require.NotEmpty(t, lease.Spec.HolderIdentity)
	return *lease.Spec.HolderIdentity
}

func (u *upgrade) sets(t *testing.T) (names []string) {
	t.Helper()
	for _, region := range u.Regions {
		var list agonesv1.GameServerSetList
		require.NoError(t, region.Client.List(t.Context(), &list))
		for _, set := range list.Items {
			names = append(names, set.Name)
		}
	}
	return names
}
