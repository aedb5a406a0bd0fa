package federation

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

// awaitCondition waits for a policy's condition, as "Status Reason", or as "" for none.
func (r *region) awaitCondition(policy, kind, want string, words ...string) {
	r.Helper()
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		condition := meta.FindStatusCondition(r.stored(policy).Status.Conditions, kind)
		if want == "" {
			assert.Nil(t, condition)
			return
		}
		require.NotNil(t, condition)
		assert.Equal(t, want, string(condition.Status)+" "+condition.Reason)
		for _, phrase := range words {
			assert.Contains(t, condition.Message, phrase)
		}
	}, time.Minute, 50*time.Millisecond, "policy %s in %s", policy, r.name)
}

func TestAWrongEndpointIsAProblemAndAnotherNameIsNot(t *testing.T) {
	w := newWorld(t)
	entry, asia := w.region("entry", 0), w.region("asia", 2)
	entry.policy("us", asia.namespace, asia.addr, 1)
	entry.awaitCondition("us", readyCondition, "True OtherName", `calls itself "asia"`)
	assert.Equal(t, "us", entry.mustAllocate().GetCluster())

	entry.use(asia, 2)
	entry.awaitCondition("us", readyCondition, "False WrongCluster", `cluster "asia" and not "us"`, "allocationEndpoints")
	entry.awaitCondition("asia", readyCondition, "True Connected")
	assert.InDelta(t, 1, entry.statusOf("us").GetShare(), 1e-9)
	assert.Equal(t, "us", entry.mustAllocate().GetCluster(), "routing is as before")

	us := w.region("us", 0)
	entry.editPolicy("us", func(p *gsap) {
		p.Spec.ConnectionInfo.AllocationEndpoints, p.Spec.ConnectionInfo.Namespace = []string{us.addr}, us.namespace
	})
	entry.awaitCondition("us", readyCondition, "True Connected")
}

func TestADrainInTwoRegionsOfThreeIsSeenInAll(t *testing.T) {
	w := newWorld(t)
	eu, us, asia := w.region("eu", 0), w.region("us", 0), w.region("asia", 0)
	path := eu.use(asia, 1)
	eu.useAgones("stock", 1, nil, func(p *gsap) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, multiclusterv1.CompareAnnotation, "false") })
	assert.Nil(t, eu.statusOf("asia").GetComparison(), "it has no policies yet")
	for _, in := range []*region{eu, us, asia} {
		for _, to := range []*region{eu, us, asia} {
			if in != eu || to != asia {
				in.policy(to.name, to.namespace, to.addr, 1)
			}
		}
	}
	eu.awaitCondition("asia", agreeCondition, "True Same")

	weights := func(cluster string, ours int, here *region, theirs int, there *region) string {
		return fmt.Sprintf("cluster %q has weight %d in namespace %s here and %d in namespace %s of %s",
			cluster, ours, here.namespace, theirs, there.namespace, there.name)
	}
	drain := func(p *gsap) {
		p.Spec.Weight = 0
		metav1.SetMetaDataAnnotation(&p.ObjectMeta, multiclusterv1.DrainedWeightAnnotation, "100")
	}
	eu.editPolicy("us", drain)
	us.editPolicy("us", drain)
	eu.awaitCondition("asia", agreeCondition, "False DrainDiffers", weights("us", 0, eu, 100, asia), "billet drain")
	us.awaitCondition("asia", agreeCondition, "False DrainDiffers")
	asia.awaitCondition("eu", agreeCondition, "False DrainDiffers", weights("us", 100, asia, 0, eu))
	eu.awaitCondition("us", agreeCondition, "True Same")
	eu.awaitCondition("asia", readyCondition, "True Connected")
	assert.Nil(t, eu.statusOf("stock").GetComparison())

	asia.editPolicy("us", drain)
	asia.editPolicy("eu", func(p *gsap) { p.Spec.Weight = 5 })
	eu.awaitCondition("asia", agreeCondition, "True Differ", weights("eu", 100, eu, 5, asia))
	path.Cut()
	eu.awaitCondition("asia", agreeCondition, "")
}
