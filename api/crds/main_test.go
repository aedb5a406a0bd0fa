package crds_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	sigsyaml "sigs.k8s.io/yaml"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

const (
	validSpec = `{template: {spec: {containers: [{name: game, image: billet-udp-game}]}}}`

	gameServer = `{apiVersion: agones.dev/v1, kind: GameServer, metadata: {name: x}, spec: ` + validSpec + `}`
	fleet      = `{apiVersion: agones.dev/v1, kind: Fleet, metadata: {name: x}, spec: {template: {spec: ` + validSpec + `}}}`
	set        = `{apiVersion: agones.dev/v1, kind: GameServerSet, metadata: {name: x}, ` +
		`spec: {replicas: 1, template: {spec: ` + validSpec + `}}}`
	autoscaler = `{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {name: x}, spec: {fleetName: x}}`
	policy     = `{apiVersion: multicluster.agones.dev/v1, kind: GameServerAllocationPolicy, metadata: {name: x}, ` +
		`spec: {priority: 1, weight: 1}}`
)

// object lays each YAML document over the ones before it.
func object(t *testing.T, layers ...string) *unstructured.Unstructured {
	t.Helper()
	merged := map[string]any{}
	for _, layer := range layers {
		var fields map[string]any
		require.NoError(t, yaml.Unmarshal([]byte(layer), &fields), layer)
		overlay(merged, fields)
	}
	return &unstructured.Unstructured{Object: merged}
}

func overlay(under, over map[string]any) {
	for key, value := range over {
		below, isMap := under[key].(map[string]any)
		if above, alsoMap := value.(map[string]any); isMap && alsoMap {
			overlay(below, above)
		} else {
			under[key] = value
		}
	}
}

// api is one test's namespace. Like kubectl, it is strict about unknown fields.
type api struct {
	client    dynamic.Interface
	namespace string
}

func newAPI(t *testing.T) api {
	t.Helper()
	cluster := sandboxtest.Cluster(t)
	return api{cluster.Dynamic, sandboxtest.Namespace(t, cluster)}
}

func (a api) of(o *unstructured.Unstructured) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	return a.client.Resource(resource).Namespace(a.namespace)
}

func (a api) create(t *testing.T, layers ...string) *unstructured.Unstructured {
	t.Helper()
	o := object(t, layers...)
	created, err := a.of(o).Create(t.Context(), o, metav1.CreateOptions{FieldValidation: "Strict"})
	require.NoError(t, err)
	return created
}

func (a api) tryCreate(t *testing.T, layers ...string) error {
	t.Helper()
	o := object(t, layers...)
	_, err := a.of(o).Create(t.Context(), o, metav1.CreateOptions{FieldValidation: "Strict", DryRun: []string{metav1.DryRunAll}})
	return err
}

func (a api) tryPatch(t *testing.T, o *unstructured.Unstructured, patch string, subresource ...string) error {
	t.Helper()
	body, err := sigsyaml.YAMLToJSON([]byte(patch))
	require.NoError(t, err)
	options := metav1.PatchOptions{FieldValidation: "Strict", DryRun: []string{metav1.DryRunAll}}
	_, err = a.of(o).Patch(t.Context(), o.GetName(), types.MergePatchType, body, options, subresource...)
	return err
}

// requireRefused wants 422 Invalid with a cause that names the field. The API server gives an
// admission policy's cause no Field, so there the message must start with it.
func requireRefused(t *testing.T, err error, field string) {
	t.Helper()
	var refusal *apierrors.StatusError
	require.ErrorAs(t, err, &refusal, "want %s refused", field)
	status := refusal.Status()
	require.Equal(t, fmt.Sprint(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid),
		fmt.Sprint(int(status.Code), status.Reason), status.Message)
	require.True(t, slices.ContainsFunc(status.Details.Causes, func(cause metav1.StatusCause) bool {
		return cause.Field == field || strings.Contains(cause.Message, "denied request: "+field+": ")
	}), "no cause names %s: %+v", field, status.Details.Causes)
}
