// Package kubeclient reaches clusters the way kubectl does.
package kubeclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/version"
)

// Where the chart puts Billet, and its identity.
const (
	SystemNamespace = "billet-system"
	IdentitySecret  = "allocator-tls"
)

// Config says how to find clusters. The zero value is kubectl's default.
type Config struct {
	Kubeconfig string
	// Namespace is the context's when unset.
	Namespace string
	// Timeout bounds each request.
	Timeout time.Duration
}

// Cluster is one API server.
type Cluster struct {
	client.Client
	Context, Namespace string
	// Flags make a suggested billet or kubectl command reach the same cluster. Each begins with a space.
	Flags string

	config *rest.Config
}

func (c Config) loader(context string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
}

// Contexts names the kubeconfig's contexts.
func (c Config) Contexts() []string {
	raw, _ := c.loader("").RawConfig() // Open reports a bad file
	return slices.Sorted(maps.Keys(raw.Contexts))
}

// NamespaceOf returns the namespace that was given, or else the context's, or else "default".
func (c Config) NamespaceOf(context string) (string, error) {
	namespace := strings.ToLower(strings.TrimSpace(c.Namespace))
	if namespace == "" {
		var err error
		if namespace, _, err = c.loader(context).Namespace(); clientcmd.IsEmptyConfig(err) {
			return "default", nil
		} else if err != nil {
			return "", fmt.Errorf("finding the context's namespace: %w; pass --namespace", err)
		}
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return "", fmt.Errorf("--namespace: %q cannot be a namespace; use up to 63 letters, digits and dashes", namespace)
	}
	return namespace, nil
}

// Open makes a client for a context, or for the current one. It sends nothing.
func (c Config) Open(context string) (*Cluster, error) {
	loader := c.loader(context)
	raw, err := loader.RawConfig()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if context != "" && raw.Contexts[context] == nil {
		return nil, fmt.Errorf("the kubeconfig has no context %q; give --context one of %q", context, c.Contexts())
	}
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or pass --kubeconfig or --context")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.UserAgent, config.Timeout, config.QPS = "billet/"+version.String(), c.Timeout, -1
	config.WarningHandlerWithContext = rest.NoWarnings{}

	cluster := &Cluster{Context: cmp.Or(context, raw.CurrentContext, "in-cluster"), config: config}
	if cluster.Namespace, err = c.NamespaceOf(context); err != nil {
		return nil, err
	}
	if c.Kubeconfig != "" {
		cluster.Flags = " --kubeconfig " + display.Word(c.Kubeconfig)
	}
	if context != "" {
		cluster.Flags += " --context " + display.Word(context)
	}
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, agonesv1.AddToScheme, multiclusterv1.AddToScheme, rolloutv1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return nil, err
	}
	cluster.Client, err = client.New(config, client.Options{Scheme: scheme, FieldOwner: "billet"})
	return cluster, err
}

// Policies lists a namespace's policies, or every namespace's.
func (c *Cluster) Policies(ctx context.Context, namespace string) ([]*multiclusterv1.GameServerAllocationPolicy, error) {
	var list multiclusterv1.GameServerAllocationPolicyList
	if err := c.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, c.Failed("listing policies", err)
	}
	policies := make([]*multiclusterv1.GameServerAllocationPolicy, len(list.Items))
	for i := range list.Items {
		policies[i] = &list.Items[i]
	}
	return policies, nil
}

// Rollouts lists a namespace's FleetRollouts, or every namespace's.
func (c *Cluster) Rollouts(ctx context.Context, namespace string) ([]*rolloutv1.FleetRollout, error) {
	var list rolloutv1.FleetRolloutList
	if err := c.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, c.Failed("listing FleetRollouts", err)
	}
	rollouts := make([]*rolloutv1.FleetRollout, len(list.Items))
	for i := range list.Items {
		rollouts[i] = &list.Items[i]
	}
	return rollouts, nil
}

// Servers lists a namespace's GameServers, or every namespace's, without their specs.
func (c *Cluster) Servers(ctx context.Context, namespace string) ([]agonesv1.GameServer, error) {
	const pageSize = 500
	var servers []agonesv1.GameServer
	for next := ""; ; {
		var page agonesv1.GameServerList
		if err := c.List(ctx, &page, client.InNamespace(namespace), client.Limit(pageSize), client.Continue(next)); err != nil {
			return nil, c.Failed("listing servers", err)
		}
		for _, server := range page.Items {
			server.Spec, server.ManagedFields = agonesv1.GameServerSpec{}, nil
			servers = append(servers, server)
		}
		if next = page.Continue; next == "" {
			return servers, nil
		}
	}
}

// Reach asks for a group's resources. For an aggregated API, the API server passes that on as it does any other call.
func (c *Cluster) Reach(ctx context.Context, groupVersion string) error {
	api, err := discovery.NewDiscoveryClientForConfig(c.config)
	if err != nil {
		return err
	}
	return api.RESTClient().Get().AbsPath("/apis", groupVersion).MaxRetries(0).Do(ctx).Error()
}

// Failed says what was being done, and where.
func (c *Cluster) Failed(doing string, err error) error {
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("context %s: %s: %w; install Billet there, or choose another --context", c.Context, doing, err)
	}
	return fmt.Errorf("context %s: %s: %w", c.Context, doing, err)
}

// ByNamespace groups policies as allocators do, in order of namespace.
func ByNamespace(policies []*multiclusterv1.GameServerAllocationPolicy) (groups [][]*multiclusterv1.GameServerAllocationPolicy) {
	named := map[string][]*multiclusterv1.GameServerAllocationPolicy{}
	for _, p := range policies {
		named[p.Namespace] = append(named[p.Namespace], p)
	}
	for _, namespace := range slices.Sorted(maps.Keys(named)) {
		groups = append(groups, named[namespace])
	}
	return groups
}
