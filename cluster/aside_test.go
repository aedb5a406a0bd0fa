package cluster_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const admissionRule = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [agones.dev], apiVersions: [v1], operations: [UPDATE], resources: [gameservers]}]
  validations: [{expression: %[2]q, message: the studio says no, reason: %[3]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

// allowOnly has the API server deny the updates in this namespace for which a CEL expression is false.
func (f *fixture) allowOnly(expression string, reason metav1.StatusReason) {
	require.NoError(f, sandboxtest.Cluster(f).Apply(f.Context(), fmt.Appendf(nil, admissionRule, f.namespace, expression, reason)))
}

const notLocked = "!('locked' in object.metadata.labels)"

func locked(s *agonesv1.GameServer) { s.Labels["locked"] = "true" }

func annotated(size int) func(*agonesv1.GameServer) {
	return func(s *agonesv1.GameServer) { s.Annotations["earlier"] = strings.Repeat("x", size) }
}

func labelling(key string) option {
	return func(r *peerv1.ClaimRequest) {
		r.Allocation.Metadata = &allocation.MetaPatch{Labels: map[string]string{key: "true"}}
	}
}

func longAside(p *cluster.Pool) { p.SetFirstAside(time.Hour) }

func (f *fixture) setAside() int64 {
	return f.measured("billet_pool_set_aside_servers", "namespace", f.namespace)
}

func (f *fixture) awaitWarning(server, reason string) corev1.Event {
	f.Helper()
	var events *corev1.EventList
	f.until("the Event "+reason+" is written", func() bool {
		var err error
		events, err = f.client.CoreV1().Events(f.namespace).List(f.Context(),
			metav1.ListOptions{FieldSelector: "type=Warning,reason=" + reason + ",involvedObject.name=" + server})
		require.NoError(f, err)
		return len(events.Items) > 0
	})
	return events.Items[0]
}

func TestAServerThatCannotBeWrittenIsSetAside(t *testing.T) {
	for name, tc := range map[string]struct {
		server  func(*agonesv1.GameServer)
		reason  metav1.StatusReason
		request int
		cause   string
	}{
		"a rule calls it invalid":   {server: locked, reason: metav1.StatusReasonInvalid, cause: "the studio says no"},
		"a rule forbids it":         {server: locked, reason: metav1.StatusReasonForbidden, cause: "the studio says no"},
		"no room for the record":    {server: annotated(256<<10 - 100), cause: "metadata.annotations"},
		"no room for the request's": {server: annotated(200 << 10), request: 60 << 10, cause: "metadata.annotations"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).with("b", "c", "d")
			f.add("a", tc.server)
			if tc.reason != "" {
				f.allowOnly(notLocked, tc.reason)
			}
			r, data := f.start(longAside), annotating("match", strings.Repeat("x", tc.request))
			for _, want := range []string{"b", "c", "d"} {
				f.requireServer(want, r.claim(data))
			}
			require.EqualValues(t, 4, r.writes.Load(), "only the first request tries it")
			require.Equal(t, 3, r.offered(), "the summary has only the Allocated")
			require.EqualValues(t, 1, f.setAside())
			event := f.awaitWarning("a", "SetAside")
			require.Contains(t, event.Message, tc.cause)
			require.Equal(t, f.get("a").UID, event.InvolvedObject.UID)

			last := r.claim(data)
			f.requireOutcome(billetv1.Outcome_FULL, last)
			require.Contains(t, last.GetMessage(), "GameServer a is set aside")
			f.requireState("a", agonesv1.StateReady)

			f.patch("a", `{"metadata":{"labels":{"locked":null},"annotations":{"earlier":null}}}`)
			r.catchUp()
			f.requireServer("a", r.claim(data))
			require.Zero(t, f.setAside())
		})
	}
}

func TestALoneServerWithFullAnnotationsIsSetAside(t *testing.T) {
	f := newFixture(t)
	f.add("a", annotated(256<<10-100))
	r := f.start(longAside)
	f.requireOutcome(billetv1.Outcome_FULL, r.claim())
	require.Zero(t, r.offered())
}

func TestAServerComesBackAfterAPauseThatGrows(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start(func(p *cluster.Pool) { p.SetFirstAside(time.Millisecond) })
	denied := refuse(http.StatusUnprocessableEntity, "no")
	r.inject(denied)
	f.requireServer("b", r.claim())
	f.until("a is offered again", func() bool { return f.setAside() == 0 })

	r.inject(denied)
	r.claim() // no other server is needed as evidence now
	f.until("the pause has doubled", func() bool {
		events, err := f.client.CoreV1().Events(f.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=SetAside"})
		require.NoError(t, err)
		return strings.Contains(events.String(), "Not offered for 2ms")
	})
	f.until("a is offered again", func() bool { return f.setAside() == 0 })
	f.requireServer("a", r.claim())
}

func TestARequestThatIsDeniedEverywhereCostsOthersNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		rule      string
		bad, good option
	}{
		"it has a forbidden label":  {notLocked, labelling("locked"), labelling("match")},
		"it lacks a required label": {"'match' in object.metadata.labels", labelling("other"), labelling("match")},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t).with(strings.Split("abcdefghijkl", "")...)
			f.allowOnly(tc.rule, metav1.StatusReasonInvalid)
			r := f.start(longAside)
			for range 3 {
				response := r.claim(tc.bad)
				f.requireRefusal(billetv1.Failure_NO_SERVER, response)
				require.Contains(t, response.GetMessage(), "the studio says no")
			}
			require.EqualValues(t, 3*8, r.writes.Load())
			require.Equal(t, 12, r.offered())
			f.requireServer("a", r.claim(tc.good))
			require.Zero(t, f.setAside())
		})
	}
}

func TestARequestThatOneFleetDeniesTakesItsNextSelector(t *testing.T) {
	f := newFixture(t).with(strings.Split("abcdefghij", "")...)
	f.add("z", func(s *agonesv1.GameServer) { s.Labels[agonesv1.FleetLabel] = "open" })
	f.allowOnly(notLocked+" || object.metadata.name == 'z'", metav1.StatusReasonInvalid)
	r := f.start(longAside)
	f.requireServer("z", r.claim(labelling("locked"), func(r *peerv1.ClaimRequest) {
		r.Allocation.GameServerSelectors = []*allocation.GameServerSelector{
			{MatchLabels: map[string]string{agonesv1.FleetLabel: "duel"}}, {MatchLabels: map[string]string{agonesv1.FleetLabel: "open"}},
		}
	}))
	require.Zero(t, f.setAside(), "another Fleet's server is no evidence")
}

func TestASharedServerThatDeniesJoinsKeepsItsMatch(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5))
	f.add("b", room(5))
	r := f.start(longAside)
	f.requireServer("a", r.claim(joining, key("first")))
	f.allowOnly("object.metadata.name != 'a'", metav1.StatusReasonInvalid)
	before := f.get("a")

	for range 3 {
		f.requireServer("b", r.claim(joining))
	}
	require.EqualValues(t, 1, f.setAside())
	require.Equal(t, before, f.get("a"))
	require.NotNil(t, r.Holding(f.namespace, [16]byte(digest("first"))))

	replay := r.claim(joining, key("first")) // it needs a seal, which is denied too
	f.requireRefusal(billetv1.Failure_NO_SERVER, replay)
	require.NotNil(t, replay.GetReplayed())
}

func TestAWebhookThatCannotBeCalledLeavesNothingInDoubt(t *testing.T) {
	f := newFixture(t).with("b")
	f.add("a", locked)
	// The Service does not exist, so the API server has no address to call.
	require.NoError(t, sandboxtest.Cluster(t).Apply(t.Context(), fmt.Appendf(nil, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: check.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: %[1]s, name: missing}}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    objectSelector: {matchLabels: {locked: "true"}}
    rules: [{apiGroups: [agones.dev], apiVersions: [v1], operations: [UPDATE], resources: [gameservers]}]
`, f.namespace)))
	f.until("the webhook is called", func() bool {
		return f.servers(f.client.RESTClient().Patch(types.MergePatchType)).Name("a").Body([]byte(`{}`)).Do(t.Context()).Error() != nil
	})
	r := f.start()
	lone := r.claim(func(r *peerv1.ClaimRequest) {
		r.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{MatchLabels: map[string]string{"locked": "true"}}}
	})
	f.requireRefusal(billetv1.Failure_NO_SERVER, lone)
	require.Contains(t, f.awaitWarning("a", "ClaimDenied").Message, "failed calling webhook")

	f.requireServer("b", r.claim())
	require.Contains(t, f.awaitWarning("a", "SetAside").Message, "Not offered for 1s")
	require.EqualValues(t, 3, r.writes.Load())
	require.Zero(t, f.measured("billet_pool_writes_in_doubt", "namespace", f.namespace))
}

func TestAWebhookMayDenyWithAnyCode(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusConflict, http.StatusServiceUnavailable} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			f := newFixture(t).with("a", "b")
			r := f.start()
			r.inject(refuse(code, `admission webhook \"check.example.com\" denied the request: no`))
			f.requireServer("b", r.claim())
		})
	}
}

func TestAMissingPermissionSetsNothingAside(t *testing.T) {
	f := newFixture(t).with("a", "b")
	reader := f.as("reader", "get", "list", "watch")
	r := reader.start(longAside)
	response := r.claim()
	f.requireRefusal(billetv1.Failure_NOT_ALLOWED, response)
	require.Contains(t, response.GetMessage(), `cannot patch resource "gameservers"`)
	require.EqualValues(t, 1, r.writes.Load())
	require.Equal(t, 2, r.offered())
}

// as returns the fixture for a new user, who may use these verbs on what the pool follows.
func (f *fixture) as(name string, verbs ...string) *fixture {
	user := f.namespace + "-" + name
	require.NoError(f, sandboxtest.Cluster(f).Apply(f.Context(), fmt.Appendf(nil, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
rules: [{apiGroups: ["", agones.dev], resources: [nodes, pods, gameservers], verbs: [%[2]s]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: %[1]s}]
`, user, strings.Join(verbs, ", "))))
	other := *f
	other.config = rest.CopyConfig(f.config)
	other.config.Impersonate.UserName = user
	return &other
}
