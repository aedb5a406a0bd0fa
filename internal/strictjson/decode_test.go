package strictjson_test

import (
	_ "embed"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/fuzztest"
	"github.com/billet-project/billet/internal/strictjson"
)

// everything sets every field of an AllocateRequest.
//
//go:embed testdata/everything.json
var everything string

func requireReadsAs(t *testing.T, clean, given string, blank proto.Message) {
	t.Helper()
	want, got := proto.Clone(blank), proto.Clone(blank)
	require.NoError(t, protojson.Unmarshal([]byte(clean), want))
	require.NoError(t, strictjson.Decode([]byte(given), "", got), given)
	require.True(t, proto.Equal(want, got), "%s\nwas read as %v", given, got)
}

func TestAgreesWithProtobufsOwnReaderInEveryEncoding(t *testing.T) {
	forms := []string{everything, "\ufeff" + everything, strings.ReplaceAll(everything, "\n", "\r\n") + "\r\n"}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		for _, mark := range []unicode.BOMPolicy{unicode.UseBOM, unicode.IgnoreBOM} {
			wide, err := unicode.UTF16(order, mark).NewEncoder().String(everything)
			require.NoError(t, err)
			forms = append(forms, wide)
		}
	}
	for _, form := range forms {
		requireReadsAs(t, everything, form, &billetv1.AllocateRequest{})
	}
}

func TestSpellingWithOneMeaningIsAccepted(t *testing.T) {
	const joining = `{"gameServerSelectors":[{"gameServerState":"ALLOCATED"}]}`
	for given, clean := range map[string]string{
		``: `{}`, ` null `: `{}`,
		`{"gameServerSelectors":[{"gameServerState":"Allocated"}]}`:       joining,
		`{"game_server_selectors":[{"game_server_state":" allocated "}]}`: joining,
		`{"GameServerSelectors ":[{"GAMESERVERSTATE":1}]}`:                joining,
		`{"game-server-selectors":[{"gameServerState":"1"}]}`:             joining,
		`{"multiClusterSetting":{"enabled":"True"}}`:                      `{"multiClusterSetting":{"enabled":true}}`,
		`{"counters":{"p":{"amount":2.0,"capacity":" 1e3 "}}}`:            `{"counters":{"p":{"amount":2,"capacity":1000}}}`,
		`{"counters":{"p":{"amount":"+010","capacity":"-007"}}}`:          `{"counters":{"p":{"amount":10,"capacity":-7}}}`,
		// What generated clients send for fields that were never set.
		`{"metadata":null,"scheduling":"","priorities":null,"counters":{}}`:                               `{}`,
		`{"gameServerSelectors":[{"players":null},{"players":{"minAvailable":"0","maxAvailable":null}}]}`: `{"gameServerSelectors":[{},{}]}`,
	} {
		requireReadsAs(t, clean, given, &allocation.AllocationRequest{})
	}
	requireReadsAs(t, `{"wait":"0.5s","confirmWithin":"90s"}`, `{"wait":"500 MS","confirm_within":"1m30s"}`, &billetv1.AllocateRequest{})
}

func TestWhatCouldBeMisreadIsRefused(t *testing.T) {
	for given, want := range map[string]string{
		`{"gameServerSelector":[]}`: `request: unknown field "gameServerSelector"; ` +
			`did you mean "gameServerSelectors"?`,
		`{"selector":[]}`: `did you mean "selectors"?`,
		`{"gameServerSelectors":[{"matchLables":{}}]}`: `gameServerSelectors[0]: unknown field "matchLables"; ` +
			`did you mean "matchLabels"?`,
		`{"gameServerSelectors":[{},{"gameServerState":"Alocated"}]}`: `gameServerSelectors[1].gameServerState: ` +
			`"Alocated" is not a known value; did you mean "ALLOCATED"?`,
		`{"gameServerSelectors":[{"gameServerState":"Shutdown"}]}`:   `use one of READY, ALLOCATED`,
		`{"gameServerSelectors":[{"players":{"minAvailable":1}}]}`:   `gameServerSelectors[0].players: player tracking was removed`,
		`{"gameServerSelectors":[{"players":{"minAvailable":{}}}]}`:  `player tracking was removed`,
		`{"gameServerSelectors":[null]}`:                             `gameServerSelectors[0]: got null; it must be an object`,
		`{"gameServerSelectors":{}}`:                                 `got an object; it must be a list`,
		`{"gameServerSelectors":[{"matchLabels":{"v":1.10}}]}`:       `matchLabels["v"]: got 1.10; it must be text`,
		`{"gameServerSelectors":[{"matchLabels":{"v":null}}]}`:       `matchLabels["v"]: got null`,
		`{"gameServerSelectors":[{"matchLabels":{"v":"1","v":""}}]}`: `matchLabels["v"]: given twice`,
		`{"scheduling":2}`:                                         `scheduling: 2 is not a known value`,
		`{"scheduling":true}`:                                      `scheduling: true is not a known value`,
		`{"namespace":"a","Namespace":"b"}`:                        `namespace: given twice`,
		`{"multiClusterSetting":{"enabled":"yes"}}`:                `it must be true or false`,
		`{"counters":{"p":{"amount":1.5}}}`:                        `counters["p"].amount: got 1.5; it must be a whole number`,
		`{"counters":{"p":{"amount":"1,000"}}}`:                    `it must be a whole number`,
		`{"counters":{"p":{"amount":"1.000"}}}`:                    `could be a fraction or thousands`,
		`{"counters":{"p":{"amount":9223372036854775808}}}`:        `out of range`,
		`{"counters":{"p":{"amount":1e999999999}}}`:                `it must be a whole number`,
		`{"namespace":"a"} {"namespace":"b"}`:                      `more text follows`,
		"{\n\"namespace\":\"a\",\n}":                               `not JSON, on line`,
		`{"namespace":"a"`:                                         `ends early`,
		`[]`:                                                       `got a list; it must be an object`,
		"{\"namespace\":\"caf\xe9\"}":                              `save it as UTF-8`,
		`{"priorities":[` + strings.Repeat("{},", 10_000) + `{}]}`: `priorities: has over 10000 items`,
	} {
		assert.ErrorContains(t, strictjson.Decode([]byte(given), "", &allocation.AllocationRequest{}), want)
	}
	for given, want := range map[string]string{
		`{"wait":30}`: `wait: got 30; it must be a time with its unit`, `{"wait":"30"}`: `with its unit`,
		`{"players":[{"latencyMs":{"eu":-1}}]}`: `players[0].latencyMs["eu"]: -1 is out of range`,
	} {
		assert.ErrorContains(t, strictjson.Decode([]byte(given), "", &billetv1.AllocateRequest{}), want)
	}
}

// FuzzDecode holds the reader to protobuf's own wherever both accept.
func FuzzDecode(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{everything, `{"Allocation":{"namespace":" A","meta_patch":{"labels":{" a":"b "}},` +
			`"preferredGameServerSelectors":[{"players":{}}]},"wait":"0"}`},
		Bad: []string{`{"kye":"a"}`, `{"key":"a","Key":"b"}`, `{"key":"a"}{}`, `{"key":`},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		data := []byte(text)
		requireNamed := func(err error) {
			_, named := errors.AsType[*field.Error](err)
			require.True(t, named, "%v", err)
			require.Less(t, len(err.Error()), 2000)
		}
		got, theirs := &billetv1.AllocateRequest{}, &billetv1.AllocateRequest{}
		err := strictjson.Decode(data, "", got)
		if verdict(t, text, err); err != nil {
			requireNamed(err)
			return
		}
		if protojson.Unmarshal(data, theirs) == nil {
			require.True(t, proto.Equal(theirs, got), "read as %v, not %v", got, theirs)
		}
		written, err := protojson.Marshal(got)
		require.NoError(t, err)
		requireReadsAs(t, string(written), string(written), &billetv1.AllocateRequest{})
	})
}
