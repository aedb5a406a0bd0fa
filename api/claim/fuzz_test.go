package claim

import (
	"testing"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// FuzzRead checks that whatever is read survives being written again.
func FuzzRead(f *testing.F) {
	seed := map[string]string{}
	Record{Entries: []Entry{
		{Attempt: ID{1}, Sender: "eu"}, {Attempt: ID{2}, Joined: true}, {Attempt: ID{3}, Key: ID{4}, SentAt: 5, Joined: true},
	}}.Write(seed)
	f.Add(seed[Annotation])
	f.Add(`{"v":1,"joins":"AQ=="}`)
	f.Fuzz(func(t *testing.T, text string) {
		annotations := map[string]string{Annotation: text}
		first, ok := Read(agonesv1.StateAllocated, annotations)
		if !ok {
			return
		}
		first.Write(annotations)
		second, ok := Read(agonesv1.StateAllocated, annotations)
		require.True(t, ok)
		require.Equal(t, first.Sealed, second.Sealed)
		require.True(t, first.ConfirmBy.Equal(second.ConfirmBy))
		require.Len(t, second.Entries, len(first.Entries))
		for i, entry := range first.Entries {
			require.Equal(t, entry.Attempt, second.Entries[i].Attempt)
			require.Equal(t, entry.Key, second.Entries[i].Key)
		}
	})
}
