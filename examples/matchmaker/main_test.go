package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// terminal is somebody who types to a matchmaker, and reads what it prints.
type terminal struct {
	t        *testing.T
	commands chan string

	mu     sync.Mutex
	unread string
}

func open(t *testing.T, billet *client.Client) *terminal {
	term := &terminal{t: t, commands: make(chan string, 10)}
	m := &matchmaker{billet: billet, namespace: sandbox.Namespace, fleet: sandbox.Fleet, out: term}
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, m.run(t.Context(), term.commands)) })
	t.Cleanup(running.Wait)
	return term
}

func (term *terminal) Write(text []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.unread += string(text)
	return term.t.Output().Write(text)
}

// types waits for an answer, and returns the pattern's last group.
func (term *terminal) types(command, pattern string) (found string) {
	term.t.Helper()
	term.commands <- command
	sandboxtest.Eventually(term.t, "the answer to "+command, func() error {
		term.mu.Lock()
		defer term.mu.Unlock()
		at := regexp.MustCompile(pattern).FindStringSubmatchIndex(term.unread)
		if at == nil {
			return fmt.Errorf("%q does not match %q", term.unread, pattern)
		}
		found, term.unread = term.unread[at[len(at)-2]:at[len(at)-1]], term.unread[at[1]:]
		return nil
	})
	return found
}

// This is also where the client meets real allocators.
func TestAnEveningInTwoRegions(t *testing.T) {
	federation := sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Priority: 1, Servers: 2, Seats: 3},
		sandbox.RegionOptions{Name: "us", Priority: 2, Servers: 1, Seats: 3})
	billet, err := client.New(client.Options{Endpoints: []string{federation.Region("eu").Endpoint.Addr()}, TLSDir: federation.MatchmakerDir})
	require.NoError(t, err)
	t.Cleanup(billet.Close)
	// A list is read from caches, which may be a moment behind the last join.
	awaitMatches := func(want ...string) {
		t.Helper()
		sandboxtest.Eventually(t, "the matches", func() error { return hasMatches(t.Context(), billet, want) })
	}
	allocator := billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, federation.Region("eu").Endpoint.Addr()))
	awaitFree := func(eu, us uint32) {
		t.Helper()
		sandboxtest.Eventually(t, "the allocator to offer the free servers", func() error {
			seen, err := allocator.Status(t.Context(), &billetv1.StatusRequest{Namespace: sandbox.Namespace})
			for _, p := range seen.GetPolicies() {
				if want := map[string]uint32{"eu": eu, "us": us}[p.GetCluster()]; !p.GetReady() || p.GetAvailable() != want {
					return fmt.Errorf("it sees %v", p)
				}
			}
			return err
		})
	}

	awaitFree(2, 1)
	term := open(t, billet)
	term.types("play ann", "ann: queued")
	term.types("play ann", `"ann" is playing or queued already`)
	first := term.types("play bob", `ann, bob: started on (\S+ in eu)`)
	term.types("say ann hello", `ann hears "ACK: hello"`)
	awaitMatches("ann bob")

	second := term.types("play cat dan", `cat, dan: started on (\S+ in eu)`)
	assert.NotEqual(t, first, second, "a party of two does not fit in one seat")
	inUS := term.types("play eve fay gus", `eve, fay, gus: started on (\S+ in us)`)
	term.types("say cat EXIT", "cat, dan: the match ended: FINISHED")
	awaitMatches("ann bob", "eve fay gus")
	term.types("play hal", "hal: backfilled on "+first)

	// Now eu, which comes first, has a free server again. A matchmaker that remembers nothing still finds the match in us.
	awaitFree(1, 0)
	open(t, billet).types("rejoin fay", "fay: rejoined on "+inUS)

	term.types("say ann CRASH", "ann, bob, hal: the match ended: CRASHED")
	assert.NotEqual(t, first, term.types("", `ann, bob, hal: started on (\S+ in eu)`))
	term.types("say hal again", `hal hears "ACK: again"`)
	awaitFree(1, 0) // the crashed server's replacement
	term.types("rejoin cat", "cat: rejoined on")
	awaitMatches("ann bob hal", "cat", "eve fay gus")

	t.Run("Lookup says how a key's match ended", func(t *testing.T) {
		term.types("say eve EXIT", "FINISHED")
		awaitFree(0, 1)
		claimed, err := billet.Allocate(t.Context(), &billetv1.AllocateRequest{Key: "last", Allocation: sandbox.Request()})
		require.NoError(t, err)
		_, err = billet.ReleaseServer(t.Context(), claimed.KeyRequest(sandbox.Namespace))
		require.NoError(t, err)
		sandboxtest.Eventually(t, "the match's end", func() error {
			_, err = billet.Lookup(t.Context(), sandbox.Namespace, "last")
			if failure, ok := errors.AsType[*client.Error](err); !ok || failure.Ended.GetEnd().GetReason() != billetv1.MatchEnd_RELEASED {
				return fmt.Errorf("the answer is %w", err)
			}
			return nil
		})
		assert.ErrorIs(t, err, client.ErrKeyNotFound)
	})
}

// hasMatches reads pages of one match each.
func hasMatches(ctx context.Context, billet *client.Client, want []string) error {
	var got []string
	for match, err := range billet.Matches(ctx, &billetv1.ListMatchesRequest{Namespace: sandbox.Namespace, PageSize: 1}) {
		if err != nil {
			return err
		}
		got = append(got, strings.Join(match.GetLists()[playersList].GetValues(), " "))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		return fmt.Errorf("they are %q", got)
	}
	return nil
}
