package sidecar

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzFindServer checks that a file gives its one GameServer, whatever its line ends and the other kinds in it.
func FuzzFindServer(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{"kind: Service\n---\nkind: GameServer\nstatus: {state: Ready}\n", `{"kind":"GameServer","metadata":{"name":"a"}}`},
		Bad:  []string{"", "kind: Fleet", "kind: GameServer\n---\nkind: GameServer\n", "kind: GameServer\n\tspec: {}"},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		document, err := findServer([]byte(text))
		verdict(t, text, err)
		windows, windowsErr := findServer([]byte(fuzztest.CRLF(text)))
		fuzztest.SameVerdict(t, err, windowsErr, fuzztest.CRLF(text))
		if err != nil {
			require.Regexp(t, `^line [1-9]\d*: |of kind GameServer`, err.Error())
			return
		}
		require.Equal(t, string(document.Text), string(windows.Text))
		again, err := findServer(document.Text)
		require.NoError(t, err)
		require.JSONEq(t, string(document.Text), string(again.Text))
		_, err = findServer([]byte(text + "\n---\nkind: GameServer\n"))
		require.True(t, err != nil || !fuzztest.Plain(text), "a second server is not passed over")
	})
}
