package rollout

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func waiting(request *billetv1.AllocateRequest) *billetv1.AllocateRequest {
	request.Wait = durationpb.New(time.Minute)
	return request
}

func (f *fleet) autoscale(policy string) {
	f.autoscaled = true
	require.NoError(f.t, f.region.Apply(f.t.Context(), fmt.Appendf(nil,
		`{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {name: %s}, spec: {fleetName: %[1]s, policy: %s}}`,
		f.name, policy)))
}

// applyStuck applies a version that never gets Ready, and waits until the controller has turned to it.
func (f *fleet) applyStuck(version string) {
	f.apply(stuck(version))
	f.awaitServers("a server of "+version, func() bool { return f.created[version] > 0 })
}

func (w world) lastGoodGrows(t *testing.T) {
	us := w.install(t, "buffered", 2, "", "us")[0]
	us.autoscale(`{type: Buffer, buffer: {bufferSize: 2, minReplicas: 2, maxReplicas: 20}}`)
	var matches []match
	for _, version := range []string{"v2", "v3"} {
		us.applyStuck(version)
		for range 4 { // twice the buffer
			matches = append(matches, us.send(waiting(us.request())))
		}
	}
	sandboxtest.Eventually(t, "the Fleet to say that it falls back", func() error {
		var fleet agonesv1.Fleet
		require.NoError(t, us.region.Client.Get(t.Context(), client.ObjectKey{Namespace: sandbox.Namespace, Name: us.name}, &fleet))
		if !meta.IsStatusConditionTrue(fleet.Status.Conditions, "ServingLastGood") {
			return fmt.Errorf("it has %v", fleet.Status.Conditions)
		}
		return nil
	})

	us.apply(good("v4"))
	us.awaitOnly("v4")
	for _, m := range matches {
		assert.Equal(t, "v1", m.version)
		m.say("still playing")
	}
}

func (w world) lastGoodGrowsFromZero(t *testing.T) {
	asia := w.install(t, "on-demand", 1, "", "asia")[0]
	asia.replicas = 0
	asia.apply(good("v1"))
	asia.awaitServers("no servers", func() bool { return len(asia.servers) == 0 })
	asia.apply(stuck("v2"))
	asia.autoscale(`{type: Demand, demand: {maxReplicas: 6}}`)

	// The requests come from another region, which knows the Fleet only by its description.
	asia.entries = []billetv1.AllocatorClient{billetv1.NewAllocatorClient(sandboxtest.Dial(t, w.Federation, w.Region("us").Endpoint.Addr()))}
	for range 3 {
		m := asia.send(waiting(asia.request()))
		assert.Equal(t, "v1", m.version)
		m.say("hello")
	}
	asia.awaitServers("v2 to be tried", func() bool { return asia.created["v2"] > 0 })
}
