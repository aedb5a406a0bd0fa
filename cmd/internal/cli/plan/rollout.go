package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/crdschema"
	"github.com/billet-project/billet/internal/release"
	"github.com/billet-project/billet/internal/spelling"
)

const (
	rolloutKind = "FleetRollout"
	maxRollouts = 1000
)

var rolloutSchema = crdschema.Of("fleetrollouts")

// The patterns of the CRD's CEL rules. A test holds these checks to the API server's.
var (
	fleetName   = regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`)
	releaseName = regexp.MustCompile(`^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$`)
	share       = regexp.MustCompile(`^ *[0-9]+([.][0-9]+)? *% *$`)
	failureRate = regexp.MustCompile(`^ *[0-9]{1,2}([.][0-9]+)? *% *$`)
	duration    = regexp.MustCompile(`^ *([0-9]{1,6}([.][0-9]+)?(s|m|h))+ *$`)
)

// rolloutFile is a FleetRollout and its place in a file.
type rolloutFile struct {
	*rolloutv1.FleetRollout
	at object
	// last are the clusters that are in no wave.
	last []string
}

func (f *Files) readRollout(o object) {
	before, r := len(f.problems), &rolloutv1.FleetRollout{}
	if o.decode(r); len(f.problems) > before {
		return
	}
	if err := crdschema.Check(o.node, rolloutSchema()); err != nil {
		o.report(err)
		return
	}
	f.checkMetadata(o, &r.ObjectMeta)
	if o.checkRules(r.Spec); len(f.problems) > before {
		return
	}
	name, fleet := rolloutKind+" "+r.Namespace+"/"+r.Name, "Fleet "+r.Namespace+"/"+r.Spec.FleetName
	switch {
	case f.places[name] != "":
		o.failAt("metadata.name", "%s is also defined at %s, and one would replace the other; rename it", name, f.places[name])
	case f.places[fleet] != "":
		o.failAt("spec.fleetName", "%s has another FleetRollout at %s, and only one would count; keep one", fleet, f.places[fleet])
	case len(f.rollouts) == maxRollouts:
		o.fail(o.node.Line, "", "there are more than %d FleetRollouts; check fewer at once", maxRollouts)
	default:
		place := fmt.Sprintf("%s:%d", o.file, o.node.Line)
		f.rollouts, f.places[name], f.places[fleet] = append(f.rollouts, rolloutFile{FleetRollout: r, at: o}), place, place
	}
}

// checkRules applies the CRD's CEL rules, in the words of its messages.
func (o object) checkRules(spec rolloutv1.FleetRolloutSpec) {
	fields := rolloutSchema().Properties["spec"].Properties
	require := func(holds bool, path string, of crdschema.Schema) {
		if !holds && o.has(path) {
			o.failAt(path, "%s", of.XValidations[0].Message)
		}
	}
	requireOf := func(field string, holds bool) { require(holds, "spec."+field, fields[field]) }
	requireOf("fleetName", fleetName.MatchString(spec.FleetName))
	requireOf("maxFailureRate", failureRate.MatchString(spec.MaxFailureRate))
	requireOf("healthyAfter", isDuration(spec.HealthyAfter))
	requireOf("readyWithin", isDuration(spec.ReadyWithin))
	requireOf("urgentRelease", releaseName.MatchString(spec.UrgentRelease))

	var shares []float64
	for i, step := range spec.Steps {
		path, part := fmt.Sprintf("spec.steps[%d]", i), release.Fraction(step.Share)
		if !o.has(path) {
			o.failAt(path, "is blank; give it a share and matches, or remove it")
		}
		valid := share.MatchString(step.Share) && part >= release.Fraction("0.01%") && part <= 1
		if require(valid, path+".share", fields["steps"].Items.Schema.Properties["share"]); valid {
			shares = append(shares, part)
		}
	}
	requireOf("steps", slices.IsSorted(shares))

	for i, wave := range spec.Waves {
		path := fmt.Sprintf("spec.waves[%d]", i)
		if !o.has(path) {
			o.failAt(path, "is blank; list its clusters, or remove it")
		}
		malformed := func(name string) bool {
			return name == "" || name != strings.TrimSpace(name) || strings.Contains(name, ",")
		}
		require(!slices.ContainsFunc(wave, malformed), path, *fields["waves"].Items.Schema)
		for _, name := range wave {
			if first := release.WaveOf(spec.Waves, name); first < i {
				o.failAt(path, "%s is in spec.waves[%d] too; keep it in one wave", spelling.Quote(name), first)
			}
		}
	}
}

func isDuration(text string) bool {
	length, err := time.ParseDuration(strings.TrimSpace(text))
	return err == nil && duration.MatchString(text) && length >= time.Second && length <= 168*time.Hour
}
