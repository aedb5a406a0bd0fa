//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/sandbox"
)

// patience bounds a call, and is long because tests share small machines.
const patience = 2 * time.Minute

var keysUsed atomic.Int64

func newKey() string { return fmt.Sprint("match-", keysUsed.Add(1)) }

// request asks one region for a server, and labels it with the key, so that the API servers show every server that a key claimed.
// Naming the region rules out the splits that docs/guarantees.md allows.
func request(key, region string) *billetv1.AllocateRequest {
	wanted := sandbox.Request()
	policy := map[string]string{multiclusterv1.RegionLabel: region}
	wanted.MultiClusterSetting.PolicySelector = &allocation.LabelSelector{MatchLabels: policy}
	wanted.Metadata = &allocation.MetaPatch{Labels: map[string]string{key: "claimed"}}
	return &billetv1.AllocateRequest{Allocation: wanted, Key: key, Wait: durationpb.New(patience / 2)}
}

// matchmaker calls one address with the Go client.
func matchmaker(t *testing.T, f *sandbox.Federation, addr string) *client.Client {
	t.Helper()
	c, err := client.New(client.Options{Endpoints: []string{addr}, TLSDir: f.MatchmakerDir, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// match is a server that a matchmaker has been told of.
type match struct {
	federation *sandbox.Federation
	request    *billetv1.AllocateRequest
	region     *sandbox.Region
	server     *allocation.AllocationResponse
}

func (m *match) key() string  { return m.request.GetKey() }
func (m *match) name() string { return m.server.GetGameServerName() }

func (m *match) String() string {
	return fmt.Sprintf("%s on %s in %s", m.key(), m.name(), m.region.Name)
}

func startMatch(ctx context.Context, f *sandbox.Federation, via *client.Client, request *billetv1.AllocateRequest) (*match, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := via.Allocate(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", request.GetKey(), err)
	}
	return &match{federation: f, request: request, region: f.Region(reply.GetCluster()), server: reply.GetServer()}, nil
}

// retry sends a request with the match's key, which must find the match's server.
func (m *match) retry(ctx context.Context, via *client.Client, request *billetv1.AllocateRequest) error {
	again, err := startMatch(ctx, m.federation, via, request)
	if err == nil && again.name() != m.name() {
		return fmt.Errorf("a key is doubled: first %s, then %s", m, again)
	}
	return err
}

// claimedBy lists the servers in a region that are Allocated with a key's label.
func claimedBy(ctx context.Context, region *sandbox.Region, key string) (claimed []agonesv1.GameServer, err error) {
	var list agonesv1.GameServerList
	err = region.Client.List(ctx, &list, kube.InNamespace(sandbox.Namespace), kube.HasLabels{key})
	for _, server := range list.Items {
		if server.Status.State == agonesv1.StateAllocated && server.DeletionTimestamp == nil {
			claimed = append(claimed, server)
		}
	}
	return claimed, err
}

func (m *match) pod(ctx context.Context) (*corev1.Pod, error) {
	return m.region.Core.CoreV1().Pods(sandbox.Namespace).Get(ctx, m.name(), metav1.GetOptions{})
}

// running checks that the key holds this server and no other, that nothing in its Pod has restarted, and that the game answers.
func (m *match) running(ctx context.Context) error {
	var held []string
	for _, region := range m.federation.Regions {
		claimed, err := claimedBy(ctx, region, m.key())
		if err != nil {
			return err
		}
		for _, server := range claimed {
			held = append(held, server.Name)
		}
	}
	if len(held) != 1 || held[0] != m.name() {
		return fmt.Errorf("%s: the servers Allocated to its key are %q", m, held)
	}
	pod, err := m.pod(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", m, err)
	}
	for _, container := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
		if container.RestartCount > 0 {
			return fmt.Errorf("%s: %s has restarted", m, container.Name)
		}
	}
	return sandbox.Say(m.server, "still playing")
}

// gone waits until the controller has removed the server.
func (m *match) gone(ctx context.Context) error {
	return sandbox.Await(ctx, m.String()+" to be removed", func(ctx context.Context) error {
		err := m.region.Client.Get(ctx, kube.ObjectKey{Namespace: sandbox.Namespace, Name: m.name()}, &agonesv1.GameServer{})
		if err == nil {
			return errors.New("it is still there")
		}
		return kube.IgnoreNotFound(err)
	})
}
