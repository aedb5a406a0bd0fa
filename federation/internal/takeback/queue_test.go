package takeback

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
)

func TestAnAttemptThatHeldNothingIsAskedAboutAgainForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked []time.Duration
		began := time.Now()
		q := New(Config{
			Logger: slog.New(slog.DiscardHandler),
			Deliver: func(context.Context, Destination, *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
				asked = append(asked, time.Since(began))
				return &peerv1.TakeBackResponse{Results: []peerv1.TakeBackResponse_Result{peerv1.TakeBackResponse_NOTHING_HELD}}, nil
			},
		})
		q.Add(Destination{PolicyNamespace: "games"}, Item{Attempt: claim.ID{1}, NotBefore: began})
		assert.Equal(t, 1, q.Pending()["games"])
		for range time.Hour / askEvery {
			for _, b := range q.batches {
				if request := b.due(time.Now()); request != nil {
					q.ask(t.Context(), b, request)
				}
			}
			assert.Zero(t, q.Pending()["games"])
			time.Sleep(askEvery)
		}
		assert.InDelta(t, int(recheckFor/recheckEvery), len(asked), 3)
		assert.Greater(t, asked[len(asked)-1], recheckFor)
		assert.Zero(t, q.pending)
	})
}
