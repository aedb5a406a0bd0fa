package claim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
)

const at = "2030-01-02T03:04:05.000000006Z"

// stored is on live GameServers, so every later version must read and write it alike.
const stored = `{"v":1,"at":"` + at + `","sealed":true,"confirmBy":"2030-01-02T03:05:00Z","entries":[` +
	`{"attempt":"AQAAAAAAAAAAAAAAAAAAAA","sender":"eu","sentAt":1893553445000,` +
	`"key":"AgAAAAAAAAAAAAAAAAAAAA","request":"AwAAAAAAAAAAAAAAAAAAAA"}],` +
	`"joins":"AAQAAAAAAAAAAAAAAAAAAAABBQAAAAAAAAAAAAAAAAAAAAYAAAAAAAAAAAAAAAAAAAAHAAAAAAAAAAAAAAAAAAAAAbjglJxw"}`

func TestStoredFormat(t *testing.T) {
	record := claim.Record{
		Version: 1, LastAllocated: at, Sealed: true, ConfirmBy: time.Date(2030, 1, 2, 3, 5, 0, 0, time.UTC),
		Entries: []claim.Entry{
			{Attempt: claim.ID{1}, Sender: "eu", SentAt: 1893553445000, Key: claim.ID{2}, Request: claim.ID{3}},
			{Attempt: claim.ID{4}, Joined: true},
			{Attempt: claim.ID{5}, SentAt: 1893553446000, Key: claim.ID{6}, Request: claim.ID{7}, Joined: true},
		},
	}
	annotations := map[string]string{"agones.dev/last-allocated": at}
	record.Write(annotations)
	require.Equal(t, map[string]string{"agones.dev/last-allocated": at, "billet.dev/claim": stored}, annotations)

	read, ok := claim.Read(agonesv1.StateAllocated, annotations)
	require.True(t, ok)
	require.Equal(t, record, read)
}

func TestVoidRecords(t *testing.T) {
	for name, tc := range map[string]struct {
		state               agonesv1.State
		lastAllocated, text string
	}{
		"Ready again":       {agonesv1.StateReady, at, stored},
		"shut down":         {agonesv1.StateShutdown, at, stored},
		"allocated again":   {agonesv1.StateAllocated, "2031-01-01T00:00:00Z", stored},
		"absent":            {agonesv1.StateAllocated, at, ""},
		"cut short":         {agonesv1.StateAllocated, at, stored[:80]},
		"a later version":   {agonesv1.StateAllocated, at, strings.Replace(stored, `"v":1`, `"v":2`, 1)},
		"a join cut short":  {agonesv1.StateAllocated, at, stored[:len(stored)-6] + `"}`},
		"an id of 15 bytes": {agonesv1.StateAllocated, at, strings.Replace(stored, "AQAA", "AQ", 1)},
	} {
		t.Run(name, func(t *testing.T) {
			_, ok := claim.Read(tc.state, map[string]string{agonesv1.LastAllocatedAnnotation: tc.lastAllocated, claim.Annotation: tc.text})
			require.False(t, ok)
		})
	}
}

func TestAdd(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	first := claim.Entry{Attempt: claim.ID{1}, Key: claim.ID{1}, SentAt: now.UnixMilli()}
	join := func(i int) claim.Entry {
		id := claim.ID{2, byte(i), byte(i >> 8)}
		return claim.Entry{Attempt: id, Key: id, SentAt: now.UnixMilli(), Joined: true}
	}
	claimed := claim.Record{}.Add(now, first)

	t.Run("only a lone claim is unsealed", func(t *testing.T) {
		require.False(t, claimed.Sealed)
		require.True(t, claimed.Add(now, join(0)).Sealed)
		require.True(t, claim.Record{}.Add(now, first, join(0)).Sealed)
		require.True(t, claim.Record{}.Add(now, join(0)).Sealed)
	})
	t.Run("the first claim and the latest keys stay", func(t *testing.T) {
		record, want := claimed, []claim.Entry{first}
		for i := range claim.MaxJoinKeys + 50 {
			if record = record.Add(now, join(i)); i >= 50 {
				want = append(want, join(i))
			}
		}
		require.Equal(t, want, record.Entries)
	})
	t.Run("a join's key is kept for the retention", func(t *testing.T) {
		record := claimed.Add(now, join(0))
		require.Equal(t, []claim.Entry{first, join(0), join(1)}, record.Add(now.Add(claim.JoinKeyRetention), join(1)).Entries)
		require.Equal(t, []claim.Entry{first, join(1)}, record.Add(now.Add(claim.JoinKeyRetention+time.Second), join(1)).Entries)
	})
	t.Run("joins without a key are bounded and push out no key", func(t *testing.T) {
		record := claimed.Add(now, join(0))
		for i := range 1000 {
			record = record.Add(now, claim.Entry{Attempt: join(i + 1).Attempt, Joined: true})
		}
		require.Less(t, len(record.Entries), 50)
		require.Equal(t, []claim.Entry{first, join(0)}, record.Entries[:2])
		_, found := record.Find(join(1000).Attempt)
		require.True(t, found)
	})
}
