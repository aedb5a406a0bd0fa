// Package controller runs one cluster's game servers: it turns Fleets into sets, sets into
// GameServers and GameServers into Pods, and repairs whatever breaks. It works from what
// exists, not from events seen, so it may be killed at any moment. It never removes an
// Allocated or Reserved server whose game still runs.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/autoscaler"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/fleet"
	"github.com/billet-project/billet/controller/internal/gameserver"
	"github.com/billet-project/billet/controller/internal/gameserverset"
	"github.com/billet-project/billet/controller/internal/leader"
	"github.com/billet-project/billet/controller/internal/metrics"
	"github.com/billet-project/billet/controller/internal/namespaces"
	"github.com/billet-project/billet/controller/internal/nodeaddress"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/reaper"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/leavingnode"
)

// Controller is one replica. Any number may run; one leads and the rest stand by.
type Controller struct {
	config       *rest.Config
	options      Options
	election     *leader.Election
	scope        namespaces.Scope
	leavingNodes leavingnode.Rule
	addressOrder nodeaddress.Order
}

// New checks the options. It contacts nobody.
func New(config *rest.Config, options Options) (*Controller, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	leavingNodes, err := leavingnode.NewRule(options.LeavingNodeTaints)
	if err != nil {
		return nil, fmt.Errorf("leaving Node taints: %w", err)
	}
	addressOrder, err := nodeaddress.ParseOrder(options.AddressTypes)
	if err != nil {
		return nil, err
	}
	options.Logger = cmp.Or(options.Logger, slog.Default())
	scope, err := newScope(config, options)
	if err != nil {
		return nil, err
	}
	election, err := leader.New(config, leader.Options{
		Namespace:        options.Namespace,
		AgonesNamespaces: slices.Compact([]string{options.Namespace, cmp.Or(options.AgonesNamespace, options.Namespace)}),
		LeaseDuration:    options.LeaseDuration,
		Log:              options.Logger,
	})
	if err != nil {
		return nil, err
	}
	return &Controller{
		config: config, options: options, election: election, scope: scope, leavingNodes: leavingNodes, addressOrder: addressOrder,
	}, nil
}

// Run works until ctx ends, and then hands the lead to a standby.
func (c *Controller) Run(ctx context.Context) error { return c.election.Run(ctx, c.lead) }

// Ready returns nil while the controller leads or stands by, and otherwise says why it refuses to act.
func (c *Controller) Ready() error { return c.election.Obstacle() }

// lead runs the reconcilers for one term. Each term starts from fresh caches and remembers nothing of the last.
func (c *Controller) lead(ctx context.Context) error { return c.scope.Serve(ctx, c.reconcile) }

func (c *Controller) reconcile(ctx context.Context, served []string) error {
	mgr, err := c.newManager(served)
	if err == nil {
		err = c.addReconcilers(mgr, served)
	}
	if err == nil {
		err = mgr.Start(ctx)
	}
	switch {
	case ctx.Err() != nil:
		return nil
	case meta.IsNoMatchError(err) && c.election.LastRestore().IsZero(): // an API server that has just started serves leases first
		return fmt.Errorf("%w; install the resources with: billet crds | kubectl apply --server-side -f -", err)
	}
	// The API server may have been away just then. The term ends, so a standby can try too.
	c.options.Logger.Error("could not start the reconcilers; trying again", "error", err)
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
	return nil
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, agonesv1.AddToScheme, autoscalingv1.AddToScheme, rolloutv1.AddToScheme)
	return scheme, kinds.AddToScheme(scheme)
}

func (c *Controller) newManager(served []string) (manager.Manager, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	return manager.New(c.config, manager.Options{
		Scheme: scheme,
		Cache:  cacheOptions(served),
		// The library's progress notes become debug lines. Its errors stay errors.
		Logger:     logr.FromSlogHandler(c.options.Logger.Handler()).V(4),
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true), UsePriorityQueue: new(false)},
	})
}

func (c *Controller) newPlatform(servers *serverindex.Index) podspec.Platform {
	platform := c.options.platform()
	if standard, ok := platform.(podspec.Standard); ok {
		servers.Observe(func(change serverindex.Change) { standard.Pool.Observe(change.Old, change.New) })
	}
	return platform
}

func (c *Controller) addReconcilers(mgr manager.Manager, served []string) error {
	o, env := c.options, ctrlutil.NewEnv(mgr, c.options.Logger)
	servers, err := serverindex.New(mgr)
	if err != nil {
		return err
	}
	platform := c.newPlatform(servers)

	rollouts, rolloutsErr := fleet.FollowRollouts(mgr, env, served)
	pursued, setsErr := gameserverset.Setup(mgr, env, servers, gameserverset.Options{
		Platform:     platform,
		MaxBackoff:   o.MaxBackoff,
		LeavingNodes: c.leavingNodes,
		Restored:     c.election.Restored,
	})
	return errors.Join(
		rolloutsErr,
		setsErr,
		gameserver.Setup(mgr, env, servers, gameserver.Options{
			Sidecar:           podspec.Sidecar(o.Sidecar),
			Platform:          platform,
			AddressOrder:      c.addressOrder,
			NodeGrace:         o.NodeGrace,
			Restored:          c.election.Restored,
			ErrorHold:         o.ErrorHold,
			TerminationMargin: o.TerminationMargin,
			AwaitsCount:       rollouts.AwaitsCount,
		}),
		reaper.Setup(mgr, env, o.TerminationMargin),
		fleet.Setup(mgr, env, servers, fleet.Options{Platform: platform, Rollouts: rollouts, Pursued: pursued}),
		autoscaler.Setup(mgr),
		metrics.Setup(mgr, servers),
	)
}
