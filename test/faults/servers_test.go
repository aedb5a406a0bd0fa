package faults

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/test/internal/promises"
)

// apiServers is the part of a promises.World that real API servers play.
type apiServers struct {
	t         *testing.T
	regions   map[string]client.WithWatch
	namespace string
}

func (a apiServers) Observe(ctx context.Context, history *promises.History) error {
	for region, api := range a.regions {
		servers, takeBacks := &agonesv1.GameServerList{}, &corev1.ConfigMapList{}
		inNamespace, labelled := client.InNamespace(a.namespace), client.HasLabels{claim.Prefix + "take-back"}
		if err := api.List(ctx, servers, inNamespace); err != nil {
			return err
		}
		if err := api.List(ctx, takeBacks, labelled); err != nil {
			return err
		}
		for i := range servers.Items {
			history.ServerChanged(region, &servers.Items[i], false)
		}
		err := follow(ctx, a.t, api, servers, inNamespace, func(server *agonesv1.GameServer, gone bool) {
			history.ServerChanged(region, server, gone)
		})
		if err != nil {
			return err
		}
		err = follow(ctx, a.t, api, takeBacks, labelled, func(configMap *corev1.ConfigMap, _ bool) {
			assert.NoError(a.t, history.TakeBackStored(configMap))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// follow reports every change since a list was made, missing none across outages.
func follow[Object client.Object](
	ctx context.Context, t *testing.T, api client.WithWatch, since client.ObjectList, which client.ListOption, changed func(Object, bool),
) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, since.GetResourceVersion(), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return api.Watch(ctx, since, which, &client.ListOptions{Raw: &options})
		},
	})
	if err != nil {
		return err
	}
	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	following.Go(func() {
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(Object); assert.True(t, ok, "the history has a gap: %v", event.Object) {
				changed(object, event.Type == watch.Deleted)
			}
		}
	})
	return nil
}

func (a apiServers) Servers(ctx context.Context, region string) ([]agonesv1.GameServer, error) {
	var list agonesv1.GameServerList
	err := a.regions[region].List(ctx, &list, client.InNamespace(a.namespace))
	return list.Items, err
}

func (a apiServers) Update(ctx context.Context, region, name string, edit func(*agonesv1.GameServer) bool) error {
	server := &agonesv1.GameServer{}
	err := a.regions[region].Get(ctx, client.ObjectKey{Namespace: a.namespace, Name: name}, server)
	if err == nil && edit(server) {
		err = a.regions[region].Update(ctx, server)
	}
	return client.IgnoreNotFound(err)
}
