package doctor

import (
	"context"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/textfile"
	"github.com/billet-project/billet/policy"
)

// checkAccess finds the rules that whoever edits a policy can get past.
func (e *exam) checkAccess(ctx context.Context, c *Check) error {
	if _, err := e.components(); err != nil {
		return err
	}
	allocator := e.allocator()
	file := allocator.Flag("access-rules")
	if file == "" {
		c.Examined = "no access rules, so any trusted caller may use any namespace"
		return nil
	}
	mounted := allocator.Mounted(path.Dir(file)).ConfigMap
	if mounted == nil {
		c.find(Skipped, "check by hand that each rule has targetNamespaces", "the access rules in %s do not come from a ConfigMap", file)
		return nil
	}
	var stored corev1.ConfigMap
	if err := e.cluster.Get(ctx, client.ObjectKey{Namespace: e.System, Name: mounted.Name}, &stored); err != nil {
		return err
	}
	c.Examined = "the rules in ConfigMap " + mounted.Name
	rules, err := mountedRules(&stored, mounted, path.Base(file))
	if err != nil {
		c.find(Problem, "correct them: running allocators keep the last good ones, and new ones do not start", "%s: %v", c.Examined, err)
		return nil
	}
	crossing, err := e.crossingPolicies()
	for _, rule := range rules.Unconfined() {
		c.find(Warning, "add `targetNamespaces: []` to that rule, listing any other namespaces that its policies are meant to lead to"+crossing,
			"the access rule %s names some namespaces, but whoever edits their policies can allocate and release in any other", rule)
	}
	return err
}

// mountedRules reads a file of a ConfigMap's volume as the allocator would.
func mountedRules(stored *corev1.ConfigMap, volume *corev1.ConfigMapVolumeSource, name string) (*access.Rules, error) {
	key := name
	for _, item := range volume.Items {
		if item.Path == name {
			key = item.Key
		}
	}
	// A key is in one of the two maps. kubectl puts a UTF-16 file in BinaryData.
	text, err := textfile.Decode(append([]byte(stored.Data[key]), stored.BinaryData[key]...))
	if err != nil {
		return nil, err
	}
	return access.Parse(text)
}

// crossingPolicies describes the policies that lead out of their own namespace, if any do.
func (e *exam) crossingPolicies() (string, error) {
	const most = 5
	policies, err := e.policies()
	var crossing []string
	for _, group := range kubeclient.ByNamespace(policies) {
		for _, p := range policy.NewTable(group, "").Policies {
			if from := group[0].Namespace; p.Namespace != from {
				crossing = append(crossing, fmt.Sprintf("%s/%s leads to %s", from, p.Name, p.Namespace))
			}
		}
	}
	if len(crossing) == 0 {
		return "", err
	}
	if len(crossing) > most {
		crossing = append(crossing[:most], fmt.Sprintf("and %d more", len(crossing)-most))
	}
	return " (today " + strings.Join(crossing, ", ") + ")", err
}
