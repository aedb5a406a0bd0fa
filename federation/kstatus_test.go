package federation

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func TestHelmDoesNotWaitForADrainedPolicy(t *testing.T) {
	for reason, want := range map[string]kstatus.Status{"Drained": kstatus.CurrentStatus, "Unreachable": kstatus.InProgressStatus} {
		resource, seen := &policyResource{}, &billetv1.PolicyStatus{Reason: reason}
		resource.Generation = 2
		resource.Status, _, _ = nextStatus(resource, seen)
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(resource)
		require.NoError(t, err)
		result, err := kstatus.Compute(&unstructured.Unstructured{Object: fields})
		require.NoError(t, err)
		require.Equal(t, want, result.Status, reason)

		resource.Status.Conditions[0].Status = "False" // as the first release wrote both
		_, due, _ := nextStatus(resource, seen)
		require.Equal(t, reason == "Drained", due, reason)
	}
}
