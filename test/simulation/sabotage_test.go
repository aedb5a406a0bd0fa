package simulation

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/test/internal/promises"
)

// The product has no switch for its safeguards, so each is taken out of its writes on their way to the API server.
func TestTheSimulationCanFail(t *testing.T) {
	for name, tc := range map[string]struct {
		safeguard, without string
		kind               promises.Kind
		troubles           []promises.Trouble
		broken             promises.Promise
	}{
		"without compare-and-swap": {
			`"resourceVersion":"\d+"`, `"selfLink":null`, promises.Unkeyed,
			[]promises.Trouble{promises.PartReplicas, promises.LagWatches}, promises.OneMatchEach,
		},
		"without sealing":     {`\\"sealed\\":true,`, ``, promises.Confirming, nil, promises.NoMatchEnded},
		"without stored keys": {`\\"key\\":\\"[^\\]*\\",`, ``, promises.Keyed, nil, promises.OneServerPerKey},
		"without removing the last match's word": {
			`"agones.dev/sdk-acknowledged":null`, `"promises.test/none":null`, promises.Acknowledging, nil, promises.NotBeforeTheWord,
		},
		"without the sender's name": {
			`\\"sender\\":\\"`, `${0}not-`, promises.Unkeyed, []promises.Trouble{promises.LosePeerReplies}, promises.NothingStranded,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			layout := drawLayout(1, 16)
			layout.replicas, layout.buffer, layout.localFirst = 2, 16, false
			layout.sabotage = func(next http.RoundTripper) http.RoundTripper {
				return saboteur{next, regexp.MustCompile(tc.safeguard), []byte(tc.without)}
			}
			options := promises.Options{Callers: 16, Kinds: []promises.Kind{tc.kind}, Allocations: 200}
			options.Troubles, options.Faults = tc.troubles, 4*len(tc.troubles)
			// Some breaks need a race, which an episode can miss.
			found := false
			for options.Seed = 1; options.Seed <= 5 && !found; options.Seed++ {
				runEpisode(t, layout, options, func(t *testing.T, report promises.Report, _ time.Duration) {
					t.Logf("%d cases in %d allocations", len(report.Broken(tc.broken)), report.Allocations)
					found = len(report.Broken(tc.broken)) > 0
				})
			}
			require.True(t, found, "the checker saw nothing against: %s", tc.broken)
		})
	}
}

type saboteur struct {
	next      http.RoundTripper
	safeguard *regexp.Regexp
	without   []byte
}

func (s saboteur) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodPatch {
		return s.next.RoundTrip(request)
	}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Body = io.NopCloser(bytes.NewReader(s.safeguard.ReplaceAll(body, s.without)))
	return s.next.RoundTrip(request)
}
