package leader

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	fakeadmission "k8s.io/client-go/kubernetes/typed/admissionregistration/v1/fake"
	fakeapps "k8s.io/client-go/kubernetes/typed/apps/v1/fake"
	"k8s.io/client-go/kubernetes/typed/coordination/v1/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"
)

// On a simulated clock, so that the bound holds on a loaded machine. The waits for the two leases must not add up.
func TestTakeoverFollowsACrashWithinTwentySeconds(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		for _, life := range []time.Duration{0, time.Minute} { // of the other leader, once this process has started
			synctest.Test(t, func(t *testing.T) {
				store := clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
				api := &fake.FakeCoordinationV1{Fake: &clienttesting.Fake{}}
				api.AddReactor("*", "*", clienttesting.ObjectReaction(store))
				require.NoError(t, store.Add(heldLease(leaseName, skew)))
				require.NoError(t, store.Add(heldLease(agonesLease, -time.Hour)))
				election, err := New(&rest.Config{}, Options{
					Namespace: "system", AgonesNamespaces: []string{"system"}, LeaseDuration: 15 * time.Second, Log: slog.New(slog.DiscardHandler),
				})
				require.NoError(t, err)
				election.leases = api
				election.installation.deployments = &fakeapps.FakeAppsV1{Fake: api.Fake}
				election.installation.webhooks = &fakeadmission.FakeAdmissionregistrationV1{Fake: api.Fake}

				crash := time.Now().Add(life)
				go func() {
					for time.Now().Before(crash) {
						time.Sleep(5 * time.Second) // late, but in time
						_, err := api.Leases("system").Update(t.Context(), heldLease(leaseName, skew), metav1.UpdateOptions{})
						assert.NoError(t, err)
					}
				}()
				var waited time.Duration
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				require.NoError(t, election.Run(ctx, func(context.Context) error {
					waited = time.Since(crash)
					cancel()
					return nil
				}))
				time.Sleep(life) // for the other leader to end, had it been displaced
				assert.GreaterOrEqual(t, waited, 15*time.Second, "skew %s, life %s", skew, life)
				assert.LessOrEqual(t, waited, 17200*time.Millisecond, "skew %s, life %s", skew, life)
			})
		}
	}
}

func heldLease(name string, skew time.Duration) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: name},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("other"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(time.Now().Add(skew))),
		},
	}
}
