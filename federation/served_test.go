package federation

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestANamespaceIsServedOnlyWhileItsLabelsMatch(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 1)
	entry := w.region("entry", 0, func(r *region) { r.options.NamespaceSelector = "games=" + r.namespace })
	arena := &region{world: w, replica: entry.replica, namespace: sandboxtest.Namespace(w, w.cluster)}
	label := func(value string) {
		_, err := w.cluster.Core.CoreV1().Namespaces().Patch(t.Context(), arena.namespace, types.MergePatchType,
			[]byte(`{"metadata": {"labels": {"games": "`+value+`"}}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}
	routes := func() int { return len(entry.federation.directory.Table(arena.namespace).Routes) }
	requireRefused := func() {
		_, err := arena.allocate()
		w.failure(err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST)
		require.ErrorContains(t, err, "label it to match games=")
	}

	arena.policy("eu", eu.namespace, eu.addr, 1)
	entry.use(eu, 1) // one watch brings both policies, in order
	require.Zero(t, routes())
	requireRefused()

	label(entry.namespace)
	w.eventually("its policy is loaded", func() bool { return routes() == 1 })
	arena.awaitReason("eu", "Connected")
	arena.mustAllocate()

	label("other")
	w.eventually("its policy is dropped", func() bool { return routes() == 0 })
	requireRefused()
}

func TestABadNamespaceSelectorIsRefused(t *testing.T) {
	t.Parallel()
	_, err := newServedSet(Options{NamespaceSelector: "games=true"})
	require.ErrorContains(t, err, "name at least one")
	_, err = newServedSet(Options{Namespaces: []string{"default"}, NamespaceSelector: "games: true"})
	require.ErrorContains(t, err, "write it as")
}
