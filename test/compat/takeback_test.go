//go:build compat

package compat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// stranded is a server that one region claimed in another, and never heard of. The link between them is down.
type stranded struct {
	from, in *sandbox.Region
	label    string
}

// strand returns once the sender has stored its take-back.
func (u *upgrade) strand(t *testing.T, from, in *sandbox.Region) (s stranded) {
	t.Helper()
	defer u.load.pause()(from)
	sandboxtest.Eventually(t, "a Ready server", func() error {
		servers, err := in.Servers(t.Context())
		if err == nil && !slices.ContainsFunc(servers, func(s agonesv1.GameServer) bool { return s.Status.State == agonesv1.StateReady }) {
			return errors.New("there is none in " + in.Name)
		}
		return err
	})
	api, link := billetv1.NewAllocatorClient(sandboxtest.Dial(t, u.Federation, from.Endpoint.Addr())), u.Link(from.Name, in.Name)

	// On a slow machine the sender may notice the silence before it sends, and then claims nothing.
	require.NoError(t, sandbox.Await(t.Context(), "a claim whose answer is lost", func(ctx context.Context) error {
		if err := u.Heal(ctx); err != nil {
			return err
		}
		s = stranded{from: from, in: in, label: newKey()}
		call, answered := context.WithCancel(ctx)
		link.LoseReplies()
		go func() {
			defer answered()
			_, _ = api.Allocate(ctx, &billetv1.AllocateRequest{Allocation: request(s.label, in.Name).GetAllocation()}) // no answer can come
		}()
		err := sandbox.Await(call, "the claim", func(context.Context) error {
			_, err := s.server(ctx)
			return err
		})
		link.Refuse()
		<-call.Done()
		return err
	}))
	sandboxtest.Eventually(t, "the take-back to be stored", func() error { return s.stored(t.Context(), true) })
	return s
}

func (s stranded) server(ctx context.Context) (*agonesv1.GameServer, error) {
	claimed, err := claimedBy(ctx, s.in, s.label)
	if err != nil || len(claimed) != 1 {
		return nil, errors.Join(err, fmt.Errorf("%d servers are Allocated for %s", len(claimed), s.label))
	}
	return &claimed[0], nil
}

func (s stranded) stored(ctx context.Context, want bool) error {
	list, err := s.from.Core.CoreV1().ConfigMaps(systemNamespace).List(ctx, metav1.ListOptions{LabelSelector: "billet.dev/take-back"})
	if err == nil && want != (len(list.Items) > 0) {
		return fmt.Errorf("%s has %d take-back ConfigMaps", s.from.Name, len(list.Items))
	}
	return err
}

// takeBack mends the link. The server must be Allocated until then, and taken back afterwards.
func (u *upgrade) takeBack(t *testing.T, s stranded) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	server, err := s.server(ctx)
	require.NoError(t, err)
	require.NoError(t, s.stored(ctx, true))

	require.NoError(t, u.Heal(ctx))
	u.load.pause()(nil)
	changes := &cache.ListWatch{WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		return s.in.Client.Watch(ctx, &agonesv1.GameServerList{}, &kube.ListOptions{Namespace: sandbox.Namespace, Raw: &options})
	}}
	_, err = watchtools.Until(ctx, server.ResourceVersion, changes, func(event watch.Event) (bool, error) {
		if changed, ok := event.Object.(*agonesv1.GameServer); ok && changed.Name == server.Name {
			server = changed
		}
		return server.Status.State != agonesv1.StateAllocated, nil
	})
	require.NoError(t, err, "%s has not taken back %s", s.from.Name, server.Name)
	require.Equal(t, "TakenBack", server.Status.Reason)
	sandboxtest.Eventually(t, "the take-back to be forgotten", func() error { return s.stored(t.Context(), false) })
}
