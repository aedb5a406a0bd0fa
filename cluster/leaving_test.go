package cluster_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/cluster"
)

func (f *fixture) setNodeSpec(spec string) {
	patch := []byte(`{"spec":` + spec + `}`)
	_, err := f.client.CoreV1().Nodes().Patch(f.Context(), f.namespace, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(f, err)
}

func TestServersOnALeavingNodeAreOfferedLast(t *testing.T) {
	for name, spec := range map[string]string{
		"a cordon":       `{"unschedulable":true}`,
		"a known taint":  `{"taints":[{"key":"karpenter.sh/disrupted","effect":"NoSchedule"}]}`,
		"an added taint": `{"taints":[{"key":"example.com/retiring","effect":"NoExecute","timeAdded":"2026-01-01T00:00:00Z"}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.addHosted()
			f.patch("a", `{"status":{"state":"Allocated","counters":{"players":{"count":0,"capacity":1000000}}}}`)
			f.add("b", room(1000000))
			options := cluster.Options{Namespaces: []string{f.namespace}, LeavingNodeTaints: []string{"example.com/retiring"}}
			r := f.startWith(options)
			joins := func(server string) func() bool {
				return func() bool { return r.claim(joining).GetServer().GetGameServerName() == server }
			}
			f.requireServer("a", r.claim(joining))

			f.setNodeSpec(spec)
			f.until("a join starts the Ready server elsewhere", joins("b"))
			f.requireServer("b", r.claim(joining))
			f.requireServer("b", f.startWith(options).claim(joining))

			f.setNodeSpec(`{"unschedulable":null,"taints":null}`)
			f.until("joins go to the first by name again", joins("a"))

			f.setNodeSpec(spec)
			f.until("joins go elsewhere again", joins("b"))
			f.delete("b")
			f.until("the only server is offered", joins("a"))
		})
	}
}

func TestBadLeavingNodeTaint(t *testing.T) {
	_, err := cluster.New(cluster.Options{Config: &rest.Config{}, LeavingNodeTaints: []string{"retiring=true"}})
	require.ErrorContains(t, err, `Options.LeavingNodeTaints: "retiring=true" has a value`)
}
