package request

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzParse checks that a request means the same with other line ends, and when written as plain JSON.
func FuzzParse(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{`{"allocation":{"namespace":"games"},"key":"k","wait":"2s"}`, "---\ngameServerSelectors: [{matchLabels: {a: b}}]\n"},
		Bad:  []string{"", "allocation: null", "namespace: a\n---\nnamespace: b\n", "kind: GameServerAllocation", "namespaec: a"},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		request, err := Parse([]byte(text))
		verdict(t, text, err)
		windows, windowsErr := Parse([]byte(fuzztest.CRLF(text)))
		fuzztest.SameVerdict(t, err, windowsErr, fuzztest.CRLF(text))
		if err != nil {
			require.Nil(t, request)
			require.Regexp(t, `^(line [1-9]\d*: |it (holds|is) |allocation is null)`, err.Error())
			return
		}
		require.NotNil(t, request.GetAllocation())
		require.True(t, proto.Equal(request, windows), "%v became %v", request, windows)
		again, err := Parse([]byte(protojson.Format(request)))
		require.NoError(t, err)
		require.True(t, proto.Equal(request, again), "%v became %v", request, again)
	})
}

func FuzzParsePlayer(f *testing.F) {
	verdict := fuzztest.Seeds{Good: []string{"eu=20, us = 110ms", "eu=0"}, Bad: []string{"", "eu=20,eu=1", "eu=-1", "eu=4294967296"}}.Add(f)
	whole := regexp.MustCompile(`(?:^|,)([a-z]+)=(\d{1,9})(?:,|$)`)
	f.Fuzz(func(t *testing.T, text string) {
		player, err := parsePlayer(text)
		verdict(t, text, err)
		spaced, _ := parsePlayer(" " + strings.NewReplacer(",", " , ", "=", " = ").Replace(text) + "\r\n")
		require.Equal(t, player.GetLatencyMs(), spaced.GetLatencyMs())
		if err != nil {
			require.Regexp(t, `^--player: `, err.Error())
			return
		}
		require.Len(t, player.GetLatencyMs(), strings.Count(text, ",")+1, "no measurement is dropped")
		for _, pair := range whole.FindAllStringSubmatch(text, -1) {
			want, _ := strconv.Atoi(pair[2])
			require.EqualValues(t, want, player.GetLatencyMs()[pair[1]])
		}
	})
}
