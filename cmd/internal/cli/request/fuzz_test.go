package request

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func FuzzParse(f *testing.F) {
	f.Add(`{"allocation":{"namespace":"games"},"key":"k","wait":"2s"}`)
	f.Add("---\ngameServerSelectors: [{matchLabels: {a: b}}]\n")
	f.Add("allocation: null")
	f.Fuzz(func(t *testing.T, text string) {
		if request, err := Parse([]byte(text)); err == nil {
			again, err := Parse([]byte(protojson.Format(request)))
			require.NoError(t, err)
			require.True(t, proto.Equal(request, again))
		}
	})
}

func FuzzParsePlayer(f *testing.F) {
	f.Add("eu=20, us = 110ms")
	f.Add("eu=20,eu=-1")
	f.Fuzz(func(t *testing.T, text string) {
		if player, err := parsePlayer(text); err == nil {
			require.Len(t, player.GetLatencyMs(), strings.Count(text, ",")+1, "no measurement is dropped")
		}
	})
}
