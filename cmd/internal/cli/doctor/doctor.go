// Package doctor examines one cluster's installation. It changes nothing, and each finding has its cure.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/status"
	"github.com/billet-project/billet/internal/certs"
)

// Options say what to examine.
type Options struct {
	// System is Billet's own namespace. Namespace is the game namespace, or empty for all.
	System, Namespace string
	// Identity stands in for the allocator's Secret.
	Identity                *certs.Material
	StuckAfter, PeerTimeout time.Duration
	// EveryContext gives the flags that name a context for each of the rows' clusters, if it can tell them.
	EveryContext func(inUse string, rows []status.Row) string
}

// Severity is how much a finding matters.
type Severity string

// The severities.
const (
	Problem Severity = "problem"
	Warning Severity = "warning"
	// Skipped means that a check could not be completed.
	Skipped Severity = "skipped"
)

// Finding is one thing that needs a person.
type Finding struct {
	Severity Severity `json:"severity"`
	What     string   `json:"what"`
	Cure     string   `json:"cure"`
}

// Check is one area's result.
type Check struct {
	Name string `json:"name"`
	// Examined says what was looked at, so that a pass over nothing shows as such.
	Examined string    `json:"examined,omitempty"`
	Findings []Finding `json:"findings"`
}

func (c *Check) find(severity Severity, cure, format string, args ...any) {
	if finding := (Finding{severity, fmt.Sprintf(format, args...), cure}); !slices.Contains(c.Findings, finding) {
		c.Findings = append(c.Findings, finding)
	}
}

// Report is every check's result.
type Report struct {
	Context string  `json:"context"`
	Checks  []Check `json:"checks"`
}

// exam holds what several checks need, each read once.
type exam struct {
	Options
	cluster    *kubeclient.Cluster
	now        time.Time
	components func() (kubeclient.Components, error)
	policies   func() ([]*multiclusterv1.GameServerAllocationPolicy, error)
	servers    func() ([]agonesv1.GameServer, error)
	fleets     func() ([]agonesv1.Fleet, error)
	rollouts   func() ([]*rolloutv1.FleetRollout, error)
}

// Examine runs every check. It fails only if the API server does not answer.
func Examine(ctx context.Context, cluster *kubeclient.Cluster, options Options) (Report, error) {
	err := cluster.Get(ctx, client.ObjectKey{Name: options.System}, &corev1.Namespace{})
	if client.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
		return Report{}, fmt.Errorf("%w\nCheck your login and network. If the cluster is down, drain it from the others with `billet drain`",
			cluster.Failed("reaching the API server", err))
	}
	e := &exam{Options: options, cluster: cluster, now: time.Now()}
	e.components = sync.OnceValues(func() (kubeclient.Components, error) { return cluster.Components(ctx, e.System) })
	e.policies = sync.OnceValues(func() ([]*multiclusterv1.GameServerAllocationPolicy, error) {
		return cluster.Policies(ctx, e.Namespace)
	})
	e.servers = sync.OnceValues(func() ([]agonesv1.GameServer, error) { return cluster.Servers(ctx, e.Namespace) })
	e.fleets = sync.OnceValues(func() ([]agonesv1.Fleet, error) {
		var list agonesv1.FleetList
		err := cluster.List(ctx, &list, client.InNamespace(e.Namespace))
		return list.Items, err
	})
	e.rollouts = sync.OnceValues(func() ([]*rolloutv1.FleetRollout, error) { return cluster.Rollouts(ctx, e.Namespace) })

	checks := []struct {
		name string
		run  func(context.Context, *Check) error
	}{
		{"Resources", e.checkResources}, {"Components", e.checkComponents}, {"Permissions", e.checkPermissions},
		{"Identity", e.checkIdentity}, {"Policies", e.checkPolicies}, {"Peers", e.checkPeers}, {"Access", e.checkAccess},
		{"Fleets", e.checkFleets}, {"Rollouts", e.checkRollouts}, {"Servers", e.checkServers}, {"Namespaces", e.checkNamespaces},
	}
	report := Report{Context: cluster.Context, Checks: make([]Check, len(checks))}
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() {
			result := &report.Checks[i]
			result.Name, result.Findings = check.name, []Finding{}
			switch err := check.run(ctx, result); {
			case meta.IsNoMatchError(err):
				result.find(Skipped, "see Resources", "its resources are not defined")
			case apierrors.IsForbidden(err):
				result.find(Skipped, "run this as someone who may read that", "%v", err)
			case err != nil:
				result.find(Problem, "run this again, and check the API server if it lasts", "%v", err)
			}
		})
	}
	running.Wait()
	return report, ctx.Err()
}

// run writes a command that reaches the examined cluster.
func (e *exam) run(format string, args ...any) string {
	return "`" + fmt.Sprintf(format, args...) + e.cluster.Flags + "`"
}

// Count is the number of findings of a severity.
func (r Report) Count(severity Severity) (count int) {
	for _, check := range r.Checks {
		for _, finding := range check.Findings {
			if finding.Severity == severity {
				count++
			}
		}
	}
	return count
}

// Blind reports whether no check could be made.
func (r Report) Blind() bool {
	return !slices.ContainsFunc(r.Checks, func(c Check) bool { return len(c.Findings) == 0 }) && r.Count(Problem)+r.Count(Warning) == 0
}

// Describe writes the report for people.
func (r Report) Describe(page *display.Page) {
	for _, check := range r.Checks {
		if len(check.Findings) == 0 {
			page.Linef("%-8s %s: %s", "ok", check.Name, check.Examined)
		}
		for _, finding := range check.Findings {
			page.Linef("%-8s %s: %s", strings.ToUpper(string(finding.Severity)), check.Name, finding.What)
			page.Linef("%-8s Cure: %s", "", finding.Cure)
		}
	}
	page.Gap()
	page.Linef("Context %s: %s, %s, %d skipped.",
		r.Context, display.Count(r.Count(Problem), "problem"), display.Count(r.Count(Warning), "warning"), r.Count(Skipped))
}
