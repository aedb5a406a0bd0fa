// Package control stands in for the parts of kube-controller-manager that Billet relies on:
// garbage collection by owner reference, default service accounts and namespace deletion.
package control

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// Start runs the controllers until stop is called. They know the kinds that are served now.
func Start(config *rest.Config) (stop func(), err error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{} // emptying a namespace touches deprecated kinds too
	core, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	kinds, err := namespacedKinds(core.Discovery())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { collectGarbage(ctx, objects, kinds) })
	running.Go(func() { tendNamespaces(ctx, core, objects, kinds) })
	return func() {
		cancel()
		running.Wait()
	}, nil
}

type resources map[schema.GroupKind]schema.GroupVersionResource

func namespacedKinds(client discovery.DiscoveryInterface) (resources, error) {
	lists, err := client.ServerPreferredNamespacedResources()
	if err != nil {
		return nil, err
	}
	kinds := resources{}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "deletecollection") {
				kinds[version.WithKind(resource.Kind).GroupKind()] = version.WithResource(resource.Name)
			}
		}
	}
	return kinds, nil
}
