package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/doctor"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

// oldestKubernetes is the chart's kubeVersion.
var oldestKubernetes = version.MajorMinor(1, 34)

// exam is one run of the checks, which are made in turn.
type exam struct {
	cluster  *kubeclient.Cluster
	release  Release
	settings *Settings
	// check is the one under way.
	check *doctor.Check
	lists map[resourceKind]listing
}

// Check finds what would break if Billet took over with these settings. With none, it uses those that Convert gives for the release.
// It only ever reads, and fails only if the API server does not answer.
func Check(ctx context.Context, cluster *kubeclient.Cluster, release Release, settings *Settings) (doctor.Report, error) {
	running, err := cluster.Version(ctx)
	if err != nil {
		return doctor.Report{}, fmt.Errorf("%w\nCheck your login and network", cluster.Failed("reaching the API server", err))
	}
	e := &exam{cluster: cluster, release: release, settings: settings, lists: map[resourceKind]listing{}}
	report := doctor.Report{Context: cluster.Context}
	for _, check := range []struct {
		name string
		run  func(context.Context)
	}{
		{"Kubernetes", func(context.Context) { e.checkVersion(running) }}, {"Values", e.checkValues}, {"Agones", e.checkAgones},
		{"Namespaces", e.checkNamespaces}, {"Fleets", e.checkServers}, {"Autoscalers", e.checkAutoscalers}, {"Policies", e.checkPolicies},
		{"Platform", e.checkPlatform}, {"Port ranges", e.checkPortRanges}, {"Accounts", e.checkAccounts},
		{"Allocator", e.checkAllocator}, {"Certificates", e.checkCertificates}, {"Leftovers", e.checkLeftovers},
	} {
		e.check = &doctor.Check{Name: check.name, Findings: []doctor.Finding{}}
		check.run(ctx)
		report.Checks = append(report.Checks, *e.check)
	}
	return report, ctx.Err()
}

func (e *exam) find(severity doctor.Severity, cure, format string, args ...any) {
	finding := doctor.Finding{Severity: severity, What: fmt.Sprintf(format, args...), Cure: cure}
	if !slices.Contains(e.check.Findings, finding) {
		e.check.Findings = append(e.check.Findings, finding)
	}
}

// read reports whether a request worked. If not, the check says so and goes on with the rest.
func (e *exam) read(err error) bool {
	switch {
	case apierrors.IsForbidden(err):
		e.find(doctor.Skipped, "run this as someone who may read that", "%v", err)
	case err != nil:
		e.find(doctor.Skipped, "run this again, and check the API server if it lasts", "%v", err)
	}
	return err == nil
}

// get reports whether an object was found, and whether it is known to be missing. One that could not be read is neither.
func (e *exam) get(ctx context.Context, namespace, name string, into client.Object) (found, missing bool) {
	err := e.cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	if apierrors.IsNotFound(err) {
		return false, true
	}
	return e.read(err), false
}

// resourceKind is one of Agones's, at version v1.
type resourceKind struct{ group, name, plural string }

var (
	fleets      = resourceKind{"agones.dev", "Fleet", "fleets"}
	sets        = resourceKind{"agones.dev", "GameServerSet", "gameserversets"}
	servers     = resourceKind{"agones.dev", "GameServer", "gameservers"}
	autoscalers = resourceKind{"autoscaling.agones.dev", "FleetAutoscaler", "fleetautoscalers"}
	policies    = resourceKind{"multicluster.agones.dev", "GameServerAllocationPolicy", "gameserverallocationpolicies"}
)

type listing struct {
	items []unstructured.Unstructured
	err   error
}

// list returns every namespace's objects of a kind, less those made from an owner's template.
// They are untyped, since Billet's types would drop the very fields that it lacks.
func (e *exam) list(ctx context.Context, kind resourceKind) []unstructured.Unstructured {
	if _, listed := e.lists[kind]; !listed {
		e.lists[kind] = e.fetch(ctx, kind)
	}
	if err := e.lists[kind].err; meta.IsNoMatchError(err) {
		e.find(doctor.Skipped, "choose the --context that Agones runs in", "the cluster does not define %s", kind.plural)
	} else {
		e.read(err)
	}
	return e.lists[kind].items
}

func (e *exam) fetch(ctx context.Context, kind resourceKind) (all listing) {
	const pageSize = 500
	for next := ""; ; {
		var page unstructured.UnstructuredList
		page.SetGroupVersionKind(schema.GroupVersionKind{Group: kind.group, Version: "v1", Kind: kind.name + "List"})
		if all.err = e.cluster.List(ctx, &page, client.Limit(pageSize), client.Continue(next)); all.err != nil {
			return all
		}
		all.items = append(all.items, slices.DeleteFunc(page.Items, isOwned)...)
		if next = page.GetContinue(); next == "" {
			return all
		}
	}
}

func isOwned(object unstructured.Unstructured) bool {
	for _, owner := range object.GetOwnerReferences() {
		copied := object.GetKind() == sets.name && owner.Kind == fleets.name || object.GetKind() == servers.name && owner.Kind == sets.name
		if copied && owner.APIVersion == "agones.dev/v1" {
			return true
		}
	}
	return false
}

func title(object unstructured.Unstructured) string {
	return object.GetKind() + " " + object.GetNamespace() + "/" + object.GetName()
}

// environment returns the variables of one of Agones's Deployments, which are its flags.
func (e *exam) environment(ctx context.Context, name string) map[string]string {
	var deployment appsv1.Deployment
	e.get(ctx, e.release.Namespace, name, &deployment)
	variables := map[string]string{}
	for _, container := range deployment.Spec.Template.Spec.Containers {
		for _, variable := range container.Env {
			variables[variable.Name] = variable.Value
		}
	}
	return variables
}

func (e *exam) checkVersion(running string) {
	e.check.Examined = "version " + running
	if parsed, err := version.ParseGeneric(running); e.read(err) && !parsed.AtLeast(oldestKubernetes) {
		e.find(doctor.Problem, "upgrade the cluster first", "it is version %s, and Billet needs %s or later", running, oldestKubernetes)
	}
}

// checkValues settles what the other checks compare the cluster with.
func (e *exam) checkValues(ctx context.Context) {
	if e.check.Examined = "those of the file"; e.settings != nil {
		if e.settings.ClusterName == "" {
			e.find(doctor.Problem, "set it to the name that your policies give this cluster", "clusterName is not set")
		}
		return
	}
	e.check.Examined = "those that `billet migrate values` gives for the release " + e.release.Name
	var billet Values
	agones, err := e.release.Values(ctx, e.cluster)
	if err == nil {
		billet, _, err = Convert(agones, Target{})
	}
	if err == nil {
		e.settings, err = ReadSettings(billet)
	}
	if err == nil {
		return
	}
	severity := doctor.Skipped
	if errors.Is(err, errNoRelease) {
		severity = doctor.Warning
	}
	e.find(severity, "give Billet's values with -f", "the checks below assume that Agones has its default values, since: %v", err)
	billet, _, _ = Convert(Values{}, Target{}) // neither can fail on no values
	e.settings, _ = ReadSettings(billet)
}

func (e *exam) checkAgones(ctx context.Context) {
	e.check.Examined = "its controller is in " + e.release.Namespace
	var deployment appsv1.Deployment
	if _, missing := e.get(ctx, e.release.Namespace, "agones-controller", &deployment); missing {
		e.find(doctor.Problem, "pass the --context and --agones-namespace that Agones runs in",
			"there is no Deployment agones-controller in %s, so its settings were not compared", e.release.Namespace)
	}
	if e.environment(ctx, "agones-controller")["STACKDRIVER_EXPORTER"] == "true" {
		e.find(doctor.Warning, "scrape the Service billet-metrics with Prometheus", "metrics go to Stackdriver, for which Billet has no exporter")
	}
	for _, marks := range []map[string]string{deployment.Labels, deployment.Annotations} {
		for key := range marks {
			if strings.HasPrefix(key, "argocd.argoproj.io/") || strings.Contains(key, ".toolkit.fluxcd.io/") {
				e.find(doctor.Warning, "suspend its syncing before you begin, and never let it prune",
					"Argo CD or Flux manages Agones: a sync would undo the migration, and a prune would delete every game server")
			}
		}
	}
}

func (e *exam) checkLeftovers(ctx context.Context) {
	e.check.Examined = "none of Agones's webhooks or other objects"
	const admission, afterwards = "admissionregistration.k8s.io", "once Agones's Deployments are gone"
	const inStep = "in the controller step and no sooner, since Billet's controller cannot work beside it"
	for _, leftover := range []struct{ group, kind, namespace, name, when string }{
		{admission, "MutatingWebhookConfiguration", "", "agones-mutation-webhook", inStep},
		{admission, "MutatingWebhookConfiguration", "", "zzz-agones-mutation-webhook", inStep},
		{admission, "ValidatingWebhookConfiguration", "", "agones-validation-webhook", inStep},
		{"policy", "PodDisruptionBudget", e.release.Namespace, "agones-controller-pdb", afterwards},
		{"policy", "PodDisruptionBudget", e.release.Namespace, "agones-extensions-pdb", afterwards},
		{"scheduling.k8s.io", "PriorityClass", "", "agones-system", afterwards + ", unless pod.priorityClassName names it"},
		{"", "Secret", e.release.Namespace, "agones-cert", afterwards},
	} {
		var object unstructured.Unstructured
		object.SetGroupVersionKind(schema.GroupVersionKind{Group: leftover.group, Version: "v1", Kind: leftover.kind})
		if found, _ := e.get(ctx, leftover.namespace, leftover.name, &object); !found {
			continue
		}
		command := "kubectl delete " + strings.ToLower(leftover.kind) + " " + leftover.name
		if leftover.namespace != "" {
			command += " -n " + leftover.namespace
		}
		e.find(doctor.Warning, fmt.Sprintf("%s: `%s%s`", leftover.when, command, e.cluster.Flags),
			"%s %s would be left behind", leftover.kind, leftover.name)
	}
}
