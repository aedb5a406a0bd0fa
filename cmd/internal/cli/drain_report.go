package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/drain"
	"github.com/billet-project/billet/cmd/internal/cli/status"
)

// describe says what was done and what was left, and how to finish, follow and undo it.
func (v *drainVerb) describe(page *display.Page, results []drainResult) {
	for _, r := range results {
		for _, e := range r.Edits {
			page.Linef("context %s: policy %s/%s: %s", r.Context, e.Namespace, e.Policy, describeEdit(e, r.DryRun))
		}
	}
	describeLostFleets(page, results)
	v.describeLeft(page, results)
	v.describeOtherEntries(page, results)
	first := slices.IndexFunc(results, func(r drainResult) bool { return len(r.Edits) > 0 })
	if v.command.Undrain || v.dryRun || first < 0 {
		return
	}
	page.Gap()
	scope := " -A"
	if namespace := results[first].command.Namespace; namespace != "" {
		scope = " -n " + namespace
	}
	page.Linef("To watch its matches end:  billet status --watch%s%s", scope, v.kube.contextFlags(results[first].Context))
	for _, line := range v.lines(results, func(r drainResult) []drain.Command { return r.undo }) {
		page.Linef("To undo this:  %s", line)
	}
}

func describeEdit(e drain.Edit, dryRun bool) string {
	change := fmt.Sprintf("weight %d -> %d", e.From, e.To)
	if e.From == e.To {
		change = fmt.Sprintf("weight is already %d", e.To)
	}
	if e.AllowJoins {
		change += ", joins allowed"
	} else if e.To == 0 && e.Changes() && e.From == 0 {
		change += ", joins no longer allowed"
	}
	if dryRun && (e.From != e.To || e.To == 0 && e.Changes()) {
		change += " (dry run)"
	}
	return change
}

func describeLostFleets(page *display.Page, results []drainResult) {
	var told []drain.LostFleet
	for _, r := range results {
		for _, lost := range r.LostFleets {
			if slices.Contains(told, lost) {
				continue
			}
			if told = append(told, lost); len(told) == 1 {
				page.Gap()
			}
			effect := "has Fleet %s/%s, so with this drain requests for it fail"
			if lost.Unsure {
				effect = "is known to have Fleet %s/%s, so with this drain requests for it may fail"
			}
			page.Linef("WARNING: no other usable cluster "+effect+".", lost.Namespace, lost.Fleet)
		}
	}
	if len(told) > 0 {
		page.Linef("  To go on serving a Fleet, apply it in another cluster.")
	}
}

func (v *drainVerb) describeLeft(page *display.Page, results []drainResult) {
	heading, verb := "NOT DRAINED, and still sending new matches:", "drain"
	if v.command.Undrain {
		heading, verb = "STILL DRAINED:", "undrain"
	}
	if slices.ContainsFunc(results, func(r drainResult) bool { return len(r.Left) > 0 }) {
		page.Gap()
		page.Linef("%s", heading)
	}
	for _, r := range results {
		for _, l := range r.Left {
			page.Linef("  context %s: policy %s/%s, for cluster %s in region %s", r.Context, l.Namespace, l.Policy, l.Cluster, l.Region)
		}
	}
	for _, line := range v.lines(results, func(r drainResult) []drain.Command { return r.cover }) {
		page.Linef("  To %s those too:  %s", verb, line)
	}
	for _, r := range results {
		if r.Unchecked != "" {
			page.Gap()
			page.Linef("Other namespaces may have policies for %s too, and could not be read: %s", v.command.Name, r.Unchecked)
		}
	}
}

// describeOtherEntries tells of the regions whose own policies were left. It asks no context that the command did not name.
func (v *drainVerb) describeOtherEntries(page *display.Page, results []drainResult) {
	var named, reached, unnamed []string
	var rows []status.Row
	var command drain.Command
	for _, r := range results {
		if named = append(named, r.Context); r.fail == nil {
			reached, command = append(reached, r.Context), r.command
		}
		rows = append(rows, status.FromPolicies(r.policies)...)
	}
	for _, row := range rows {
		if row.Reason == status.ReasonLocal {
			named = append(named, row.Cluster)
		}
	}
	clusters := status.Clusters(rows)
	namedAfterClusters := slices.ContainsFunc(reached, func(context string) bool { return slices.Contains(clusters, context) })
	for _, context := range v.kube.Contexts() {
		if namedAfterClusters && slices.Contains(clusters, context) && !slices.Contains(named, context) {
			unnamed = append(unnamed, context)
		}
	}
	if len(reached) == 0 || len(unnamed) == 0 && len(results) > 1 && len(results) >= len(clusters) {
		return
	}
	page.Gap()
	page.Linef("This steers requests that enter through %s. For other entry regions, add --context for each.", strings.Join(reached, ", "))
	if len(unnamed) > 0 {
		page.Linef("  For %s:  %s", strings.Join(unnamed, ", "), command.Line(v.kube.contextFlags(unnamed...)))
	}
}

// lines writes each context's commands, once for all the contexts that have the same one.
func (v *drainVerb) lines(results []drainResult, of func(drainResult) []drain.Command) (lines []string) {
	var commands []drain.Command
	contexts := map[string][]string{}
	for _, r := range results {
		for _, command := range of(r) {
			key := command.Line("")
			if contexts[key] == nil {
				commands = append(commands, command)
			}
			contexts[key] = append(contexts[key], r.Context)
		}
	}
	for _, command := range commands {
		lines = append(lines, command.Line(v.kube.contextFlags(contexts[command.Line("")]...)))
	}
	return lines
}

// everyContext names a context for each of the rows' clusters, or none. It goes by names only if the context in use has
// a cluster's name too: seen from "staging-eu", the contexts "eu" and "us" may well be production's.
func (f *kubeFlags) everyContext(inUse string, rows []status.Row) string {
	clusters, contexts := status.Clusters(rows), f.Contexts()
	lacksContext := func(cluster string) bool { return !slices.Contains(contexts, cluster) }
	if len(clusters) < 2 || !slices.Contains(clusters, inUse) || slices.ContainsFunc(clusters, lacksContext) {
		return ""
	}
	return f.contextFlags(clusters...)
}

// contextFlags names even the current context, which may be another by the time that a suggested command is run.
func (f *kubeFlags) contextFlags(contexts ...string) (flags string) {
	if f.Kubeconfig != "" {
		flags = " --kubeconfig " + display.Word(f.Kubeconfig)
	}
	known := f.Contexts() // a Pod's own cluster has no context
	for _, context := range contexts {
		if slices.Contains(known, context) {
			flags += " --context " + display.Word(context)
		}
	}
	return flags
}
