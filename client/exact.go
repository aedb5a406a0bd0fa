package client

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/keys"
)

const (
	exactConfirmWithin = 30 * time.Second
	// At least this many of the latest keys are remembered, and at most twice as many.
	exactKeysKept = 100_000
)

// exactKey is what a Client has done for one key. Whoever holds its lock may use it.
type exactKey struct {
	// tried means that an Allocate may have taken effect.
	tried bool
	// cluster and server are set from the moment that a Confirm may be sent for them, until they are known to be gone.
	cluster, server string
	// confirmed means that a caller was given that server.
	confirmed bool
	// request is a hash of the request that claimed it.
	request uint64
}

type scopedKey struct{ namespace, key string }

// exactKeys remembers the latest keys.
type exactKeys struct {
	locks keys.Locks[*exactKey]

	mu         sync.Mutex
	young, old map[scopedKey]*exactKey
}

func (k *exactKeys) get(namespace, key string) *exactKey {
	id := scopedKey{strings.ToLower(strings.TrimSpace(namespace)), strings.TrimSpace(key)} // as the allocator reads them
	k.mu.Lock()
	defer k.mu.Unlock()
	state := cmp.Or(k.young[id], k.old[id])
	if state == nil {
		state = &exactKey{}
	}
	if k.young == nil || len(k.young) >= exactKeysKept {
		k.old, k.young = k.young, map[scopedKey]*exactKey{}
	}
	k.young[id] = state
	return state
}

// allocateExactly returns only a confirmed server, and confirms no second one while the first may live.
// Whatever else its tries claim is never confirmed, and so is shut down by its own cluster.
func (c *Client) allocateExactly(ctx context.Context, request *billetv1.AllocateRequest) (*Allocation, error) {
	ctx, cancel := withDefaultDeadline(ctx, waitOf(request))
	defer cancel()
	state := c.exactKeys.get(request.GetAllocation().GetNamespace(), request.GetKey())
	unlock, err := c.exactKeys.locks.Lock(ctx, state)
	if err != nil {
		return nil, &Error{Key: request.GetKey(), verb: verbAllocate, unknown: true, stopped: err}
	}
	defer unlock()
	if request.GetConfirmWithin().AsDuration() == 0 {
		request.ConfirmWithin = durationpb.New(exactConfirmWithin)
	}
	for {
		allocation := &Allocation{Key: request.GetKey(), AllocateResponse: &billetv1.AllocateResponse{Replayed: true}}
		if state.server == "" {
			if allocation, err = c.claim(ctx, request, state); err != nil {
				return nil, err
			}
		}
		kept, err := c.confirm(ctx, request, state)
		switch {
		case err != nil:
			return nil, err
		case kept != nil:
			if allocation.Server == nil {
				allocation.Server, allocation.Cluster = kept.GetServer(), kept.GetCluster()
			}
			if err := c.checkSameRequest(ctx, request, state); err != nil {
				return nil, err
			}
			return allocation, nil
		}
	}
}

// claim allocates, looking in every cluster first from the key's second try.
func (c *Client) claim(ctx context.Context, request *billetv1.AllocateRequest, state *exactKey) (*Allocation, error) {
	request.CheckAllClusters = request.GetCheckAllClusters() || state.tried
	allocation, err := c.allocate(ctx, request, func() { request.CheckAllClusters, state.tried = true, true })
	if err == nil {
		state.tried, state.request = true, hashOf(request)
		state.cluster, state.server = allocation.GetCluster(), allocation.GetServer().GetGameServerName()
	}
	return allocation, err
}

// confirm settles the fate of the key's server. With neither reply nor error, it is gone.
func (c *Client) confirm(ctx context.Context, request *billetv1.AllocateRequest, state *exactKey) (*billetv1.KeyResponse, error) {
	kept, err := c.ConfirmServer(ctx, &billetv1.KeyRequest{
		Namespace: request.GetAllocation().GetNamespace(), Key: request.GetKey(), Cluster: state.cluster, ServerName: state.server,
	})
	if failure, failed := errors.AsType[*Error](err); failed {
		// A cluster's policy is deleted only after its matches have ended.
		retired := state.confirmed && failure.Reason == billetv1.Failure_NO_POLICY
		if !retired && !errors.Is(err, ErrKeyNotFound) {
			failure.verb, failure.unknown = verbAllocate, true
			return nil, failure
		}
	}
	if kept == nil {
		state.tried = !state.confirmed // if it was, its match has ended, and the key begins another
		state.cluster, state.server = "", ""
	}
	state.confirmed = kept != nil
	return kept, nil
}

// checkSameRequest lets the allocator judge a request that differs from the one that claimed the key's server.
func (c *Client) checkSameRequest(ctx context.Context, request *billetv1.AllocateRequest, state *exactKey) error {
	if state.request == hashOf(request) {
		return nil
	}
	request.CheckAllClusters = true
	_, err := c.allocate(ctx, request, nil)
	return err
}

var requestSeed = maphash.MakeSeed()

func hashOf(request *billetv1.AllocateRequest) uint64 {
	asked := &billetv1.AllocateRequest{
		Allocation: request.GetAllocation(), Cluster: request.GetCluster(), ServerName: request.GetServerName(),
		AllOrNothing: request.GetAllOrNothing(), SelectorsFirst: request.GetSelectorsFirst(),
	}
	content, _ := proto.MarshalOptions{Deterministic: true}.Marshal(asked) // what cannot be encoded cannot be sent
	return maphash.Bytes(requestSeed, content)
}
