package memapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
)

// api speaks plain HTTP, so that no client library smooths over a difference between two servers.
type api struct {
	*testing.T
	config    *rest.Config
	client    *http.Client
	namespace string
	accept    string
}

func newAPI(t *testing.T, config *rest.Config, namespace string) api {
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	return api{T: t, config: config, client: client, namespace: namespace, accept: "application/json"}
}

type answer struct {
	code int
	*unstructured.Unstructured
}

func (a answer) at(path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(a.Object, path...)
	return value
}

func (a answer) items() (items []answer) {
	list, _ := a.at("items").([]any)
	for _, item := range list {
		items = append(items, answer{Unstructured: &unstructured.Unstructured{Object: item.(document)}})
	}
	return items
}

func (a answer) names() (names []string) {
	for _, item := range a.items() {
		names = append(names, item.GetName())
	}
	return names
}

func (a api) open(ctx context.Context, method string, r Resource, rest, contentType, body string) (*http.Response, error) {
	root := "/apis/"
	if r.groupVersion == core {
		root = "/api/"
	}
	address := fmt.Sprint(a.config.Host, root, r.groupVersion, "/namespaces/", a.namespace, "/", r.plural, rest)
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	require.NoError(a, err)
	request.Header = http.Header{"Accept": {a.accept}, "Content-Type": {contentType}}
	return a.client.Do(request)
}

func (a api) do(method string, r Resource, rest, contentType, body string) answer {
	a.Helper()
	response, err := a.open(a.Context(), method, r, rest, contentType, body)
	require.NoError(a, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(a, err)
	var doc document
	require.NoError(a, kjson.Unmarshal(text, &doc))
	return answer{response.StatusCode, &unstructured.Unstructured{Object: doc}}
}

func (a api) get(r Resource, rest string) answer {
	return a.do(http.MethodGet, r, rest, "application/json", "")
}

func (a api) post(r Resource, body string) answer {
	return a.do(http.MethodPost, r, "", "application/json", body)
}

func (a api) delete(r Resource, name string) answer {
	return a.do(http.MethodDelete, r, "/"+name, "application/json", "")
}

func (a api) patch(r Resource, name, body string) answer {
	return a.do(http.MethodPatch, r, "/"+name, string(types.MergePatchType), body)
}

func (a api) expect(code int, got answer) answer {
	a.Helper()
	require.Equal(a, code, got.code, "%v", got.Object)
	return got
}

func (a api) refused(code int, reason string, got answer) {
	a.Helper()
	require.Equal(a, []any{code, "Status", reason}, []any{got.code, got.GetKind(), got.at("reason")}, "%v", got.Object)
}

// server creates a Ready GameServer with a label "fleet".
func (a api) server(name, fleet string) answer {
	a.Helper()
	return a.expect(http.StatusCreated, a.post(GameServers, fmt.Sprintf(`{"apiVersion": "agones.dev/v1", "kind": "GameServer",
		"metadata": {"name": %q, "labels": {"fleet": %q}},
		"spec": {"template": {"spec": {"containers": [{"name": "game", "image": "game"}]}}},
		"status": {"state": "Ready", "counters": {"guests": {"count": 0, "capacity": 5}},
			"lists": {"players": {"capacity": 9, "values": ["ann", "bo"]}}}}`, name, fleet)))
}

func (a api) setFleet(name, fleet string) answer {
	a.Helper()
	return a.expect(http.StatusOK, a.patch(GameServers, name, fmt.Sprintf(`{"metadata": {"labels": {"fleet": %q}}}`, fleet)))
}

type event struct {
	Type   string
	Object document
}

func (e event) object() answer {
	return answer{Unstructured: &unstructured.Unstructured{Object: e.Object}}
}

type watching struct {
	*testing.T
	*json.Decoder
}

func (a api) watch(query string) watching {
	a.Helper()
	ctx, cancel := context.WithTimeout(a.Context(), time.Minute)
	a.Cleanup(cancel)
	response, err := a.open(ctx, http.MethodGet, GameServers, "?watch=true&"+query, "", "") //nolint:bodyclose // its context ends it
	require.NoError(a, err)
	require.Equal(a, http.StatusOK, response.StatusCode)
	return watching{a.T, json.NewDecoder(response.Body)}
}

func (w watching) next() (e event) {
	w.Helper()
	require.NoError(w, w.Decode(&e))
	return e
}

// sees requires the next event to be of that version of the object.
func (w watching) sees(kind string, object answer) answer {
	w.Helper()
	e := w.next()
	got := e.object()
	require.Equal(w, []string{kind, object.GetName(), object.GetResourceVersion()},
		[]string{e.Type, got.GetName(), got.GetResourceVersion()})
	return got
}

func (w watching) expires() {
	w.Helper()
	e := w.next()
	require.Equal(w, []any{"ERROR", "Expired", 410.0}, []any{e.Type, e.Object["reason"], e.Object["code"]})
	w.ends()
}

func (w watching) ends() {
	w.Helper()
	require.ErrorIs(w, w.Decode(new(event)), io.EOF)
}
