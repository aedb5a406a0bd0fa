package federation

import (
	"context"
	"fmt"
	"slices"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/matches"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/keys"
)

var endWords = map[billetv1.MatchEnd_Reason]string{
	billetv1.MatchEnd_FINISHED:      "finished",
	billetv1.MatchEnd_BACK_TO_READY: "went back to Ready",
	billetv1.MatchEnd_CRASHED:       "crashed",
	billetv1.MatchEnd_NODE_LOST:     "lost its Node or Pod",
	billetv1.MatchEnd_RELEASED:      "was released",
	billetv1.MatchEnd_TAKEN_BACK:    "was taken back",
	billetv1.MatchEnd_UNCONFIRMED:   "went unconfirmed",
	billetv1.MatchEnd_DELETED:       "was deleted",
}

// keyNotFound says that a key holds no server and, if a cluster remembers, how its match ended.
func keyNotFound(ctx context.Context, request *billetv1.KeyRequest, candidates []peers.Route) error {
	what := "holds no server"
	if request.GetServerName() != "" {
		what = fmt.Sprintf("does not hold the server %q", request.GetServerName())
	}
	if request.GetCluster() != "" {
		what += fmt.Sprintf(" in cluster %q", request.GetCluster())
	}
	what += fmt.Sprintf(" for namespace %q", request.GetNamespace())
	routes := slices.DeleteFunc(slices.Clone(candidates), func(route peers.Route) bool {
		return !route.MayHoldKeys() || !access.TargetsOf(ctx).Allow(route.Namespace)
	})
	asking, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	key := keys.Digest(request.GetNamespace(), request.GetKey())
	ending := matches.FindEnd(asking, matches.SourcesOf(routes, ""), key, request.GetServerName())
	failure := &billetv1.Failure{Reason: billetv1.Failure_KEY_NOT_FOUND, Ended: ending.Match}
	return fail(ctx, failure, "key: it "+what+"; "+describeEnding(ending))
}

func describeEnding(ending matches.Ending) string {
	if match := ending.Match; match != nil {
		how, known := endWords[match.GetEnd().GetReason()]
		if !known {
			how = "ended"
		}
		return fmt.Sprintf("its match on server %q in cluster %q %s at %s: %q", peers.Clip(match.GetServerName()), match.GetCluster(), how,
			match.GetEnd().GetEndedAt().AsTime().Format(time.RFC3339), peers.Clip(match.GetEnd().GetMessage()))
	}
	const check = "check each name against Allocate's request and reply; "
	if len(ending.Silent) > 0 || ending.Remembered == 0 {
		return check + "if they agree, its match has ended or was taken back, and these clusters cannot say how: " + search.List(ending.Silent)
	}
	return check + fmt.Sprintf("if they agree, it was never used, or its match is older than the last %s, which is all that is remembered",
		ending.Remembered.Truncate(time.Second))
}
