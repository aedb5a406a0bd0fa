package sidecar

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzFindServer(f *testing.F) {
	f.Add("kind: Service\n---\nkind: GameServer\nstatus: {state: Ready}\n")
	f.Add(`{"metadata":{"name":"a"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if document, err := findServer([]byte(text)); err == nil {
			again, err := findServer(document.Text)
			require.NoError(t, err)
			require.JSONEq(t, string(document.Text), string(again.Text))
		}
	})
}
