package memapi

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

// label tries for a second to give a server a label.
func (a api) label(name string) error {
	ctx, cancel := context.WithTimeout(a.Context(), time.Second)
	defer cancel()
	patch := fmt.Sprintf(`{"metadata": {"labels": {%q: "set"}}}`, name)
	_, err := a.open(ctx, http.MethodPatch, GameServers, "/one", string(types.MergePatchType), patch) //nolint:bodyclose // it holds nothing
	return err
}

// failedLabel returns the first label whose write fails.
func (a api) failedLabel(with error) string {
	for n := range 100 {
		if err := a.label(fmt.Sprint("try", n)); err != nil {
			require.ErrorIs(a, err, with)
			return fmt.Sprint("try", n)
		}
	}
	a.Fatal("no write failed")
	return ""
}

func TestFaults(t *testing.T) {
	has := func(s *Server, label string) bool {
		text, _ := s.Get(GameServers, "games", "one")
		doc, _ := decode(text)
		return labelSet(child(child(doc, "metadata"), "labels")).Has(label)
	}
	for name, test := range map[string]func(a api, s *Server, watch watching){
		"a frozen server takes an abandoned write when it thaws": func(a api, s *Server, watch watching) {
			s.Freeze()
			label := a.failedLabel(context.DeadlineExceeded)
			require.False(a, has(s, label))
			s.Heal()
			require.Equal(a, "set", watch.next().object().at("metadata", "labels", label))
		},
		"a delayed write lands after its sender has gone": func(a api, s *Server, _ watching) {
			s.DelayWrites(time.Hour)
			label := a.failedLabel(context.DeadlineExceeded)
			s.Heal()
			synctest.Wait()
			require.False(a, has(s, label))
			time.Sleep(time.Until(s.LastDelayedWrite()))
			synctest.Wait()
			require.True(a, has(s, label))
		},
		"a write whose answer is lost has landed": func(a api, s *Server, _ watching) {
			s.LoseAnswers()
			require.True(a, has(s, a.failedLabel(errAnswerLost)))
		},
		"a watch lags while reads do not": func(a api, s *Server, watch watching) {
			s.LagWatches(50 * time.Second)
			began, changed := time.Now(), a.setFleet("one", "y")
			require.Equal(a, changed.Object, a.get(GameServers, "/one").Object)
			require.Less(a, time.Since(began), 20*transit)
			watch.sees("MODIFIED", changed)
			require.Greater(a, time.Since(began), time.Second)
		},
		"a restart ends watches, and expires what needs its history": func(a api, s *Server, watch watching) {
			two, page := a.server("two", "x"), a.get(GameServers, "?limit=1")
			a.setFleet("one", "y")
			s.Restart()
			watch.ends()
			a.watch("resourceVersion=" + two.GetResourceVersion()).expires()
			a.refused(http.StatusGone, "Expired", a.get(GameServers, "?continue="+url.QueryEscape(page.GetContinue())))
		},
		"a watch that falls behind the history expires": func(a api, _ *Server, watch watching) {
			for n := range 2 * historyLength {
				a.setFleet("one", fmt.Sprint(n))
			}
			watch.expires()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := New(1)
				a := newAPI(t, server.Config(), "games")
				made := a.server("one", "x")
				test(a, server, a.watch("resourceVersion="+made.GetResourceVersion()))
				require.NoError(t, server.Close())
			})
		})
	}
}

func TestWhatItCannotDoIsReported(t *testing.T) {
	for _, rest := range []string{"/one/scale", "?dryRun=All", "?fieldSelector=status.state%3DReady"} {
		server := New(1)
		a := newAPI(t, server.Config(), "games")
		a.expect(http.StatusInternalServerError, a.get(GameServers, rest))
		require.ErrorContains(t, server.Close(), rest)
	}
}
