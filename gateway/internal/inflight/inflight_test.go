package inflight

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/fuzztest"
)

func begin(t testing.TB, b *Budget, caller string) *Call {
	call, err := b.Begin(caller, 500)
	require.NoError(t, err)
	return call
}

// fill begins calls of one size until one is refused, and returns how many were not.
func fill(b *Budget, caller string, size int) (admitted int) {
	for ; ; admitted++ {
		call, err := b.Begin(caller, 0)
		if err != nil {
			return admitted
		}
		if call.Expect(size) != nil {
			call.End()
			return admitted
		}
	}
}

func TestCallerGetsHalfOfWhatOthersLeave(t *testing.T) {
	b := NewBudget(time.Minute)
	assert.Equal(t, 8, fill(b, "a", request.MaxBytes))
	assert.Equal(t, 4, fill(b, "b", request.MaxBytes))
	assert.Equal(t, 512, fill(b, "a", 64<<10), "large requests leave the medium pool alone")
	assert.Equal(t, (maxCalls-4)/2-8-512, fill(b, "a", 1000), "neither keeps out ordinary requests")
	assert.Greater(t, fill(b, "c", 1000), 12_000)
}

func TestEveryByteIsGivenBack(t *testing.T) {
	b, random := NewBudget(time.Minute), rand.New(rand.NewPCG(1, 1))
	var calls []*Call
	refusals := 0
	for range 20_000 {
		if len(calls) < 100 {
			calls = append(calls, begin(t, b, strconv.Itoa(random.IntN(3))))
		}
		i := random.IntN(len(calls))
		switch call := calls[i]; random.IntN(5) {
		case 0, 1:
			if call.Expect(1<<random.IntN(21)) != nil {
				refusals++
			}
		case 2:
			_ = call.Add(1 << random.IntN(22))
		case 3:
			call.Decoded()
		case 4:
			call.End()
			_ = call.Expect(request.MaxBytes) // as a stream's reader may
			calls = append(calls[:i], calls[i+1:]...)
		}
		require.GreaterOrEqual(t, min(b.medium.free, b.large.free), 0)
	}
	for _, call := range calls {
		call.End()
	}
	assert.Positive(t, refusals)
	assert.Equal(t, NewBudget(time.Minute), b)
}

func players(count, regions int) *billetv1.AllocateRequest {
	r := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{Namespace: "games"}}
	for range count {
		latencies := map[string]uint32{}
		for region := range regions {
			latencies[strconv.FormatInt(int64(region), 36)] = 9
		}
		r.Players = append(r.Players, &billetv1.Player{LatencyMs: latencies})
	}
	return r
}

func marshal(t testing.TB, message proto.Message) []byte {
	data, err := proto.Marshal(message)
	require.NoError(t, err)
	return data
}

func TestLobbyOfTenIsOrdinary(t *testing.T) {
	call, data := begin(t, NewBudget(time.Minute), "a"), marshal(t, players(10, 8))
	require.NoError(t, call.Expect(len(data)))
	require.NoError(t, call.DecodeProto(data, &billetv1.AllocateRequest{}))
	assert.Nil(t, call.pool)
}

func TestDensestValidRequestsFitAndAreCountedFairly(t *testing.T) {
	values := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{}}
	for range 2 {
		selector := &allocation.GameServerSelector{}
		for range 256 {
			selector.MatchExpressions = append(selector.MatchExpressions, &allocation.LabelMatchExpressions{Key: "k", Values: make([]string, 1000)})
		}
		values.Allocation.GameServerSelectors = append(values.Allocation.GameServerSelectors, selector)
	}
	for name, r := range map[string]*billetv1.AllocateRequest{"latencies": players(1000, 128), "values": values} {
		call, data, got := begin(t, NewBudget(time.Minute), "a"), marshal(t, r), &billetv1.AllocateRequest{}
		require.InDelta(t, request.MaxBytes, len(data), 100_000, name)
		require.NoError(t, call.Expect(len(data)))
		before := liveBytes()
		require.NoError(t, call.DecodeProto(data, got), name)
		assert.InEpsilon(t, call.held, liveBytes()-before, 0.6, name)
		require.True(t, proto.Equal(r, got), name)
		runtime.KeepAlive(data)
	}
}

func liveBytes() int {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc)
}

func nested(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func TestFloodOfItemsIsRefusedUndecoded(t *testing.T) {
	many := func(number protowire.Number) []byte { return bytes.Repeat(nested(number, nil), 500_000) }
	for want, data := range map[string][]byte{
		"allocation.gameServerSelectors: has 500000 items; the limit is 100": nested(1, many(8)),
		"allocation.gameServerSelectors[1].matchLabels: has 500000 items":    nested(1, append(nested(8, nil), nested(8, many(1))...)),
		"allocation.counters: has 500000 items; the limit is 256":            nested(1, many(10)),
		"players: has 500000 items; the limit is 1000":                       many(3),
		"players[0].latencyMs: has 500000 items":                             nested(3, many(1)),
		"request: has too many values":                                       bytes.Repeat(append(nested(3, nil), nested(6, nil)...), 250_000),
		"is not valid protobuf: it has a group":                              bytes.Repeat([]byte{0x7b}, 10_000),
		"allocation: is not valid protobuf":                                  nested(1, []byte{0x0a, 5}),
	} {
		got := &billetv1.AllocateRequest{}
		assert.ErrorContains(t, begin(t, NewBudget(time.Minute), "a").DecodeProto(data, got), want)
		assert.Zero(t, proto.Size(got), want)
	}
	body := `{"players":[` + strings.Repeat("{},", 300_000) + `{}]}`
	err := begin(t, NewBudget(time.Minute), "a").DecodeJSON([]byte(body), &billetv1.AllocateRequest{})
	assert.ErrorContains(t, err, "players: has more items than the limit of 1000")
}

// FuzzDecodeProto holds the count on the wire to protobuf's own reader.
func FuzzDecodeProto(f *testing.F) {
	good := string(marshal(f, players(2, 2)))
	verdict := fuzztest.Seeds{Good: []string{"", good}, Bad: []string{good[:len(good)-1], "\xff"}}.Add(f)
	f.Add(string(nested(1, nested(8, nested(3, nil)))))
	f.Fuzz(func(t *testing.T, text string) {
		data, ours, theirs := []byte(text), &billetv1.AllocateRequest{}, &billetv1.AllocateRequest{}
		err := begin(t, NewBudget(time.Minute), "a").DecodeProto(data, ours)
		if verdict(t, text, err); err != nil {
			require.True(t, IsRefusal(err), "%v", err)
			return
		}
		require.NoError(t, proto.Unmarshal(data, theirs))
		require.True(t, proto.Equal(theirs, ours), protojson.Format(ours))
	})
}
