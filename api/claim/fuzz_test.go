package claim

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// FuzzRead checks that a record counts only for the allocation that wrote it, and survives being written again.
func FuzzRead(f *testing.F) {
	seed := map[string]string{}
	Record{Entries: []Entry{
		{Attempt: ID{1}, Sender: "eu"}, {Attempt: ID{2}, Joined: true}, {Attempt: ID{3}, Key: ID{4}, SentAt: 5, Joined: true},
	}}.Write(seed)
	for _, text := range []string{seed[Annotation], `{"v":1,"joins":"AQ=="}`, `{"v":1,"sealed":true,"confirmBy":"2030-01-01T00:00:00Z"}`,
		`{"v":2}`, `{"v":1,"at":"earlier"}`, `{"v":1,"sealed":true`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		annotations := map[string]string{Annotation: text}
		_, ok := Read(agonesv1.StateReady, annotations)
		require.False(t, ok, "only an Allocated server has a record")
		first, ok := Read(agonesv1.StateAllocated, annotations)
		if !ok {
			require.Zero(t, first, "no part of an unreadable record is used")
			return
		}
		require.True(t, json.Valid([]byte(text)))
		require.Equal(t, version, first.Version)

		first.Write(annotations)
		second, ok := Read(agonesv1.StateAllocated, annotations)
		require.True(t, ok)
		require.Equal(t, first.Sealed, second.Sealed)
		require.True(t, first.ConfirmBy.Equal(second.ConfirmBy))
		require.True(t, first.AcknowledgeBy.Equal(second.AcknowledgeBy))
		require.True(t, first.CollectBy.Equal(second.CollectBy))
		require.True(t, slices.Equal(first.Entries, second.Entries), "%v became %v", first.Entries, second.Entries)

		annotations[agonesv1.LastAllocatedAnnotation] = "later"
		_, ok = Read(agonesv1.StateAllocated, annotations)
		require.False(t, ok, "another allocation voids it")
	})
}

// FuzzWrite checks that whatever an allocator records is read back.
func FuzzWrite(f *testing.F) {
	f.Add("eu", int64(1700000000123), true, uint8(3))
	f.Add("\"<\n", int64(0), false, uint8(0))
	f.Add("0", int64(-61), false, uint8(35))
	f.Fuzz(func(t *testing.T, sender string, sentAt int64, sealed bool, joins uint8) {
		sender = strings.ToValidUTF8(sender, "")
		sentAt &= 1<<48 - 1 // a join has six bytes for its time, which hold 1970 to beyond the year 10000
		want := Record{Version: version, LastAllocated: sender, Sealed: sealed, Entries: []Entry{
			{Attempt: ID{1}, Sender: sender, SentAt: sentAt, Key: ID{joins}, Request: ID{2}},
		}}
		for i := range joins {
			want.Entries = append(want.Entries, Entry{Attempt: ID{2, i}, Key: ID{1, i}, Request: ID{i}, SentAt: sentAt, Joined: true})
		}
		annotations := map[string]string{agonesv1.LastAllocatedAnnotation: sender}
		want.Write(annotations)
		got, ok := Read(agonesv1.StateAllocated, annotations)
		require.True(t, ok)
		require.Equal(t, want, got)
	})
}
