package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/billet-project/billet/api/claim"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/drain"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/policy"
)

const connection = "spec.connectionInfo"

func (f *Files) readPolicy(o object) {
	before, p := len(f.problems), &resource{}
	if o.decode(p); len(f.problems) > before {
		return
	}
	f.checkMetadata(o, &p.ObjectMeta)
	if o.check(p); len(f.problems) > before {
		return
	}
	key, place := p.Namespace+"/"+p.Name, fmt.Sprintf("%s:%d", o.file, o.node.Line)
	if first, repeated := f.places[key]; repeated {
		o.failAt("metadata.name", "policy %s is also defined at %s, and one would replace the other; rename it", key, first)
		return
	}
	if f.counts[p.Namespace]++; f.counts[p.Namespace] > maxPolicies {
		o.fail(o.node.Line, "", "namespace %s has more than %d policies; remove some", p.Namespace, maxPolicies)
	}
	f.Policies, f.places[key], f.sources[p] = append(f.Policies, p), place, o
	known := []string{
		multiclusterv1.TimeoutAnnotation, multiclusterv1.AllowJoinsAnnotation, multiclusterv1.CompareAnnotation, drain.WeightAnnotation,
	}
	for _, name := range slices.Sorted(maps.Keys(p.Annotations)) {
		if strings.HasPrefix(strings.ToLower(name), claim.Prefix) && !slices.Contains(known, name) {
			f.warnf("%s: annotation %s means nothing to Billet; did you mean %s?", place, name, known[max(spelling.Slip(name, known), 0)])
		}
	}
}

// checkMetadata also fills in the namespace.
func (f *Files) checkMetadata(o object, meta *metav1.ObjectMeta) {
	if meta.Namespace == "" {
		meta.Namespace = f.input.Namespace
	} else if f.input.Strict && meta.Namespace != f.input.Namespace {
		o.failAt("metadata.namespace", "is %q, but --namespace is %q; make them agree", meta.Namespace, f.input.Namespace)
	}
	for _, problem := range validation.ValidateObjectMeta(meta, true, validation.NameIsDNSSubdomain, field.NewPath("metadata")) {
		o.failAt(problem.Field, "%s", problem.ErrorBody())
	}
}

// check holds a policy to the CRD's rules, and then the allocator's.
func (o object) check(p *resource) {
	required := []string{"spec.priority", "spec.weight"}
	if o.has(connection) {
		required = append(required, connection+".namespace")
	}
	for _, path := range required {
		if !o.has(path) {
			o.failAt(path, "is required; add it")
		}
	}
	compare := p.Annotations[multiclusterv1.CompareAnnotation]
	if !slices.Contains([]string{"", "true", "false"}, strings.ToLower(strings.TrimSpace(compare))) {
		o.fail(o.line("metadata.annotations."+multiclusterv1.CompareAnnotation), "",
			"annotation %s is %.80q; give true or false", multiclusterv1.CompareAnnotation, compare)
	}
	info := p.Spec.ConnectionInfo
	if info.AllocationEndpoints != nil && len(info.AllocationEndpoints) == 0 {
		o.failAt(connection+".allocationEndpoints", "is empty; name an endpoint, or leave it out to mean this cluster")
	}
	if _, err := certs.Parse(nil, nil, info.ServerCA); err != nil {
		o.failAt(connection+".serverCa", "%v", strings.TrimPrefix(err.Error(), certs.CAFile+" "))
	}
	if invalid := policy.NewTable([]*resource{p}, "").Policies[0].Invalid; invalid != nil {
		path, rest, _ := strings.Cut(invalid.Error(), " ") // these errors begin with their field
		if path == "annotation" {
			name, _, _ := strings.Cut(rest, " ")
			path = "metadata.annotations." + name
		}
		o.fail(o.line(path), "", "%v", invalid)
	}
}
