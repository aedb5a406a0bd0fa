package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

func TestStatusFailsOnlyWhenFailingIsTheRule(t *testing.T) {
	counted := func(requests, unserved, joins uint64) *billetv1.RecentRequests {
		return &billetv1.RecentRequests{
			Requests: requests, Unserved: unserved, UnservedJoins: joins, CommonestReason: billetv1.Failure_NO_SERVER, CommonestCount: unserved,
		}
	}
	for _, tc := range []struct {
		recent *billetv1.RecentRequests
		ok     bool
		says   string
	}{
		{counted(61, 61, 0), false, "REQUESTS FAIL. Clusters: 1 Ready.\nLast minute: 61 of 61 requests went unserved. Commonest cause"},
		{counted(5, 3, 0), false, "with 3: NO_SERVER, no server matched"},
		{counted(4, 4, 0), true, "4 of 4 requests"},
		{counted(10, 5, 0), true, "5 of 10 requests"},
		{counted(30, 20, 20), true, "of which 20 asked only to join"},
		{&billetv1.RecentRequests{MissingReplicas: 1}, true, "no request entered here (1 replica not counted)."},
		{nil, true, "too old to count"},
	} {
		report := FromAllocator("eu:443", "default", &billetv1.StatusResponse{
			Cluster: "eu", LastMinute: tc.recent, Policies: []*billetv1.PolicyStatus{{Policy: "eu", Cluster: "eu", Weight: 1, Ready: true}},
		})
		var page display.Page
		report.Describe(&page, "", time.Now())
		assert.Contains(t, page.String(), tc.says)
		assert.Equal(t, tc.ok, report.OK(), tc.says)
	}
	var page display.Page
	Report{Source: "context eu", Rows: []Row{{Health: Ready, Weight: 1}}}.Describe(&page, "", time.Now())
	assert.Contains(t, page.String(), "not counted here: use --endpoint")
}
