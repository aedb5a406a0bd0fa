package gateway

import (
	"context"
	"encoding/json"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/gateway/internal/unserved"
	"github.com/billet-project/billet/internal/joining"
	"github.com/billet-project/billet/internal/siblings"
	"github.com/billet-project/billet/internal/spelling"
)

// siblingsWait is short, so that a silent replica does not make Status look slow.
const siblingsWait = 500 * time.Millisecond

func (g *Gateway) countEnding(r *billetv1.AllocateRequest, err error, now time.Time) {
	var ending unserved.Ending
	namespace := r.GetAllocation().GetNamespace()
	if err != nil {
		namespace = spelling.Clip(request.Namespace(namespace)) // it may have been refused before it was put in canonical form
		selectors := r.GetAllocation().GetGameServerSelectors()
		ending.Failed, ending.Reason = true, billetv1.FailureOf(err).GetReason()
		ending.Join = ending.Reason == billetv1.Failure_NO_SERVER && len(selectors) > 0 && joining.Leading(selectors) == len(selectors)
	}
	g.endings.Record(namespace, ending, now)
}

// shareEndings answers the other replicas, whose question is a namespace.
func (g *Gateway) shareEndings() {
	if carrier, hasSiblings := g.allocator.(siblings.Carrier); hasSiblings {
		carrier.AnswerSiblings(siblings.Unserved, func(namespace []byte) []byte {
			answer, _ := json.Marshal(g.endings.LastMinute(string(namespace), time.Now())) // numbers can always be encoded
			return answer
		})
	}
}

// recentRequests adds up the region's replicas.
func (g *Gateway) recentRequests(ctx context.Context, namespace string) *billetv1.RecentRequests {
	region := g.endings.LastMinute(namespace, time.Now())
	var answers []siblings.Answer
	if carrier, hasSiblings := g.allocator.(siblings.Carrier); hasSiblings {
		ctx, cancel := context.WithTimeout(ctx, siblingsWait)
		defer cancel()
		_, answers = carrier.AskSiblings(ctx, siblings.Unserved, []byte(namespace))
	}
	var missing uint32
	for _, answer := range answers {
		var theirs unserved.Counts
		if answer.Silence == "" && json.Unmarshal(answer.Body, &theirs) == nil {
			region.Add(theirs)
		} else if answer.Silence != siblings.Gone {
			missing++
		}
	}
	summary := region.Summary()
	summary.MissingReplicas = missing
	return summary
}
