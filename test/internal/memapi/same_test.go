package memapi

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

func TestAnswersAsTheRealOneDoes(t *testing.T) {
	for name, test := range sharedTests {
		t.Run(name+"/in memory", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := New(1)
				test(newAPI(t, server.Config(), "games"))
				require.NoError(t, server.Close())
			})
		})
		t.Run(name+"/real", func(t *testing.T) {
			t.Parallel()
			cluster := sandboxtest.Cluster(t)
			a := newAPI(t, cluster.Config, sandboxtest.Namespace(t, cluster))
			sandboxtest.Eventually(t, "the watch cache to start", func() error {
				if got := a.get(GameServers, "?resourceVersion=0"); got.code != http.StatusOK {
					return fmt.Errorf("%v", got.Object)
				}
				return nil
			})
			test(a)
		})
	}
}

func version(t *testing.T, of answer) uint64 {
	number, err := strconv.ParseUint(of.GetResourceVersion(), 10, 64)
	require.NoError(t, err)
	return number
}

// setState is a patch that applies to this version alone.
func setState(of answer, state string) string {
	return fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "status": {"state": %q}}`, of.GetResourceVersion(), state)
}

const configMap = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {%s}, "data": {"a": "b"}}`

var sharedTests = map[string]func(a api){
	"it says that it is ready": func(a api) {
		request, err := http.NewRequestWithContext(a.Context(), http.MethodGet, a.config.Host+"/readyz", http.NoBody)
		require.NoError(a, err)
		response, err := a.client.Do(request)
		require.NoError(a, err)
		require.NoError(a, response.Body.Close())
		require.Equal(a, http.StatusOK, response.StatusCode)
	},
	"create, get and delete": func(a api) {
		body := fmt.Sprintf(configMap, `"name": "one"`)
		made := a.expect(http.StatusCreated, a.post(ConfigMaps, body))
		require.Equal(a, a.namespace, made.GetNamespace())
		require.NotZero(a, made.GetCreationTimestamp())
		require.Equal(a, made.Object, a.get(ConfigMaps, "/one").Object)
		a.refused(http.StatusConflict, "AlreadyExists", a.post(ConfigMaps, body))
		a.expect(http.StatusOK, a.delete(ConfigMaps, "one"))
		a.refused(http.StatusNotFound, "NotFound", a.get(ConfigMaps, "/one"))
		a.refused(http.StatusNotFound, "NotFound", a.delete(ConfigMaps, "one"))
		a.refused(http.StatusNotFound, "NotFound", a.patch(ConfigMaps, "one", `{"data": {"a": "c"}}`))
		require.NotEqual(a, made.GetUID(), a.expect(http.StatusCreated, a.post(ConfigMaps, body)).GetUID())
		require.Regexp(a, "^some-.+", a.post(ConfigMaps, fmt.Sprintf(configMap, `"generateName": "some-"`)).at("metadata", "name"))
	},
	"a finalizer holds a deletion": func(a api) {
		a.server("one", "x")
		a.patch(GameServers, "one", `{"metadata": {"finalizers": ["billet.test/hold"]}}`)
		marked := a.expect(http.StatusOK, a.delete(GameServers, "one"))
		require.NotNil(a, marked.GetDeletionTimestamp())
		require.Equal(a, version(a.T, marked), version(a.T, a.delete(GameServers, "one")))
		a.expect(http.StatusOK, a.patch(GameServers, "one", `{"metadata": {"finalizers": null}}`))
		a.expect(http.StatusNotFound, a.get(GameServers, "/one"))
	},
	"a merge patch merges maps, replaces lists and removes nulls": func(a api) {
		before := a.server("one", "x")
		after := a.expect(http.StatusOK, a.patch(GameServers, "one", `{"metadata": {"labels": {"fleet": null, "mode": "duel"}},
			"status": {"counters": {"guests": {"count": 2}}, "lists": {"players": {"values": ["cy"]}}}}`))
		require.Equal(a, map[string]string{"mode": "duel"}, after.GetLabels())
		require.Equal(a, "Ready", after.at("status", "state"))
		require.Equal(a, document{"count": int64(2), "capacity": int64(5)}, after.at("status", "counters", "guests"))
		require.Equal(a, []any{"cy"}, after.at("status", "lists", "players", "values"))
		require.Greater(a, version(a.T, after), version(a.T, before))
		require.Equal(a, before.GetGeneration()+1, after.GetGeneration())
	},
	"a write from an old version conflicts, even if it would change nothing": func(a api) {
		claim := setState(a.server("one", "x"), "Allocated")
		won := a.expect(http.StatusOK, a.patch(GameServers, "one", claim))
		a.refused(http.StatusConflict, "Conflict", a.patch(GameServers, "one", claim))
		require.Equal(a, version(a.T, won), version(a.T, a.get(GameServers, "/one")))
	},
	"an update replaces the object, once": func(a api) {
		edited := a.server("one", "x")
		edited.SetLabels(map[string]string{"mode": "duel"})
		put := func() answer {
			return a.do(http.MethodPut, GameServers, "/one", "application/json", string(encode(edited.Object)))
		}
		require.Equal(a, edited.GetLabels(), a.expect(http.StatusOK, put()).GetLabels())
		a.refused(http.StatusConflict, "Conflict", put())
	},
	"a write that changes nothing keeps the version, and is no event": func(a api) {
		made := a.server("one", "x")
		watch := a.watch("resourceVersion=" + made.GetResourceVersion())
		same := a.patch(GameServers, "one", setState(made, "Ready"))
		require.Equal(a, version(a.T, made), version(a.T, a.expect(http.StatusOK, same)))
		watch.sees("MODIFIED", a.setFleet("one", "y"))
	},
	"a policy's status is written apart from the rest": func(a api) {
		made := a.expect(http.StatusCreated, a.post(Policies, `{"apiVersion": "multicluster.agones.dev/v1",
			"kind": "GameServerAllocationPolicy", "metadata": {"name": "eu"},
			"spec": {"priority": 1, "weight": 1}, "status": {"available": 1}}`))
		require.Nil(a, made.at("status"))
		got := a.expect(http.StatusOK, a.do(http.MethodPatch, Policies, "/eu/status", string(types.JSONPatchType),
			`[{"op": "add", "path": "/status", "value": {"available": 2}}, {"op": "add", "path": "/spec/weight", "value": 2}]`))
		require.Equal(a, []any{int64(2), int64(1), int64(1)},
			[]any{got.at("status", "available"), got.at("spec", "weight"), got.GetGeneration()})
		got = a.expect(http.StatusOK, a.patch(Policies, "eu", `{"spec": {"weight": 3}, "status": {"available": 3}}`))
		require.Equal(a, []any{int64(2), int64(3), int64(2)},
			[]any{got.at("status", "available"), got.at("spec", "weight"), got.GetGeneration()})
	},
	"a list selects, sorts and is as new as any write": func(a api) {
		a.server("c", "x")
		a.server("b", "y")
		a.server("a", "x")
		other := a.post(ConfigMaps, fmt.Sprintf(configMap, `"name": "other"`))
		require.GreaterOrEqual(a, version(a.T, a.get(GameServers, "?limit=1")), version(a.T, other))
		for query, want := range map[string][]string{
			"": {"a", "b", "c"}, "labelSelector=fleet%3Dx": {"a", "c"}, "labelSelector=fleet": {"a", "b", "c"}, "labelSelector=mode": nil,
			"fieldSelector=metadata.name%3Db": {"b"},
		} {
			require.Equal(a, want, a.expect(http.StatusOK, a.get(GameServers, "?"+query)).names(), query)
		}
		a.refused(http.StatusBadRequest, "BadRequest", a.get(GameServers, "?labelSelector=%3D%3D"))
	},
	"every page shows the moment of the first": func(a api) {
		a.server("a", "x")
		a.server("b", "x")
		last := a.server("d", "x")
		first := a.get(GameServers, "?limit=1")
		a.delete(GameServers, "b")
		a.server("c", "x")
		a.setFleet("d", "y")
		second := a.get(GameServers, "?limit=5&continue="+url.QueryEscape(first.GetContinue()))
		require.Equal(a, [][]string{{"a"}, {"b", "d"}}, [][]string{first.names(), second.names()})
		require.Equal(a, version(a.T, first), version(a.T, second))
		require.Equal(a, version(a.T, last), version(a.T, second.items()[1]))
		require.Empty(a, second.GetContinue())
	},
	"a list of metadata has nothing else": func(a api) {
		made := a.server("one", "x")
		a.accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
		list := a.get(GameServers, "")
		require.Equal(a, "PartialObjectMetadataList", list.GetKind())
		require.Equal(a, []any{document{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": made.at("metadata")}},
			list.at("items"))
	},
	"a watch resumes after a version, and a deletion has a version of its own": func(a api) {
		from := a.server("one", "x")
		changed, added := a.setFleet("one", "y"), a.server("two", "x")
		watch := a.watch("resourceVersion=" + from.GetResourceVersion())
		a.delete(GameServers, "one")
		watch.sees("MODIFIED", changed)
		watch.sees("ADDED", added)
		gone := watch.next()
		require.Equal(a, []any{"DELETED", "y"}, []any{gone.Type, gone.object().at("metadata", "labels", "fleet")})
		require.Greater(a, version(a.T, gone.object()), version(a.T, added))
	},
	"an object enters and leaves a watch's selector": func(a api) {
		from := a.server("one", "x")
		watch := a.watch("labelSelector=fleet%3Dy&resourceVersion=" + from.GetResourceVersion())
		a.setFleet("one", "z")
		watch.sees("ADDED", a.setFleet("one", "y"))
		require.Equal(a, "y", watch.sees("DELETED", a.setFleet("one", "x")).at("metadata", "labels", "fleet"))
	},
	"a watch can begin with what there is": func(a api) {
		a.server("one", "x")
		now := a.setFleet("one", "y")
		a.watch("").sees("ADDED", now)
		watch := a.watch("sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan")
		watch.sees("ADDED", now)
		end := watch.next()
		require.Equal(a, []any{"BOOKMARK", "true"},
			[]any{end.Type, end.object().at("metadata", "annotations", "k8s.io/initial-events-end")})
		require.GreaterOrEqual(a, version(a.T, end.object()), version(a.T, now))
	},
	"a watch times out, with a bookmark to resume from": func(a api) {
		from := a.server("one", "x")
		unseen := a.setFleet("one", "y")
		sandboxtest.Eventually(a.T, "a bookmark, which a busy server may skip", func() error {
			watch := a.watch("labelSelector=mode&allowWatchBookmarks=true&timeoutSeconds=4&resourceVersion=" + from.GetResourceVersion())
			err := errors.New("none came")
			for e := (event{}); watch.Decode(&e) == nil; {
				if require.Equal(a, "BOOKMARK", e.Type); version(a.T, e.object()) >= version(a.T, unseen) {
					err = nil
				}
			}
			watch.ends()
			return err
		})
	},
	"a watch from before the history expires": func(a api) {
		a.server("one", "x")
		a.watch("resourceVersion=1").expires()
	},
}
