package federation

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

func TestACRDThatDropsTheFleetsIsNotWrittenToOverAndOver(t *testing.T) {
	resource, client, released := &policyResource{}, fake.NewSimpleDynamicClient(runtime.NewScheme()), true
	resource.Name = "eu"
	client.PrependReactor("patch", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		var patch []struct{ Value multiclusterv1.PolicyStatus }
		require.NoError(t, json.Unmarshal(action.(clienttesting.PatchAction).GetPatch(), &patch))
		if resource.Status = patch[0].Value; released {
			resource.Status.Fleets, resource.Status.FleetsComplete, resource.Status.SoldOut = nil, false, nil
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(resource)
		return true, &unstructured.Unstructured{Object: fields}, err
	})
	f := &Federation{client: client}
	seen := &billetv1.PolicyStatus{Ready: true, Reason: "Local", FleetsComplete: true, Fleets: []*billetv1.FleetCapacity{{Fleet: "arena"}}}
	var quiet quietUntil
	writesAfter := func(passed time.Duration, soldOut ...*billetv1.SoldOutFleet) bool {
		client.ClearActions()
		quiet.figures, quiet.fleets = quiet.figures.Add(-passed), quiet.fleets.Add(-passed)
		quiet = f.updateStatus(t.Context(), rate.NewLimiter(rate.Inf, 1), resource, seen, soldOut, quiet)
		return len(client.Actions()) > 0
	}
	const soon = figuresEvery + time.Second
	require.True(t, writesAfter(0))
	require.False(t, writesAfter(soon))
	require.True(t, writesAfter(soon, &billetv1.SoldOutFleet{Fleet: "arena"}), "that CRD does keep conditions")
	require.True(t, writesAfter(soon))
	require.False(t, writesAfter(soon))

	released = false
	require.True(t, writesAfter(statusRefusedPause+soon), "the CRD may have been upgraded")
	require.Len(t, resource.Status.Fleets, 1)
	require.False(t, writesAfter(soon))
	seen.Fleets[0].Allocated++
	require.True(t, writesAfter(soon))
}
