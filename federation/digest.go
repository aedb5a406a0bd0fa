package federation

import (
	"fmt"
	"hash/maphash"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/keys"
)

// requestDigest covers which server is wanted and what is written on it. It leaves out what only
// steers the search (policies, latencies, waiting), which a retry may well have changed.
// It is stored in claim records, so how it is made can never change.
func requestDigest(request *billetv1.AllocateRequest) claim.ID {
	what := wanted(request.GetAllocation(), "")
	if proto.Size(what.GetMetadata()) == 0 {
		what.Metadata = nil
	}
	if selectors := what.GetGameServerSelectors(); len(selectors) == 1 && proto.Size(selectors[0]) == 0 {
		what.GameServerSelectors = nil
	}
	content := encode(what)
	if request.GetCluster() != "" || request.GetAllOrNothing() { // no message goes on with a zero byte
		content = fmt.Appendf(content, "\x00%q %q %t", request.GetCluster(), request.GetServerName(), request.GetAllOrNothing())
	}
	return keys.Sum(content)
}

var selectorSeed = maphash.MakeSeed()

func hashSelectors(request *allocation.AllocationRequest) uint64 {
	return maphash.Bytes(selectorSeed, encode(&allocation.AllocationRequest{GameServerSelectors: request.GetGameServerSelectors()}))
}

// hashWant is equal for requests to which the same servers would do.
func hashWant(request *billetv1.AllocateRequest) uint64 {
	want := request.GetAllocation()
	hash := hashSelectors(want)
	if name := request.GetServerName(); name != "" {
		hash ^= maphash.String(selectorSeed, name)
	}
	if request.GetAllOrNothing() {
		hash += maphash.Bytes(selectorSeed, encode(&allocation.AllocationRequest{Counters: want.GetCounters(), Lists: want.GetLists()}))
	}
	return hash
}

func encode(request *allocation.AllocationRequest) []byte {
	content, _ := proto.MarshalOptions{Deterministic: true}.Marshal(request) // it was decoded, so it encodes
	return content
}

// policySelector is nil when every policy applies.
func policySelector(request *billetv1.AllocateRequest) (labels.Selector, error) {
	selector := &metav1.LabelSelector{MatchLabels: request.GetAllocation().GetMultiClusterSetting().GetPolicySelector().GetMatchLabels()}
	for _, expression := range request.GetPolicyExpressions() {
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: expression.GetKey(), Operator: metav1.LabelSelectorOperator(expression.GetOperator().String()), Values: expression.GetValues(),
		})
	}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return nil, nil
	}
	return metav1.LabelSelectorAsSelector(selector)
}
