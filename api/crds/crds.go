// Package crds holds everything that defines and validates Billet's resources. None of it needs a webhook,
// so the API server never has to reach a Pod.
package crds

import _ "embed"

var (
	//go:embed crds.yaml
	definitions string
	//go:embed admission/templates.yaml
	templates string
	//go:embed admission/confirm-within.yaml
	confirmWithin string
	//go:embed admission/sets.yaml
	sets string
	//go:embed admission/allocation-policies.yaml
	allocationPolicies string
	//go:embed admission/sidecars.yaml
	sidecars string
)

// Manifest returns the CRDs, then the admission policies and their bindings, as multi-document YAML.
func Manifest() []byte {
	return []byte(definitions + templates + podTypes() + confirmWithin + sets + allocationPolicies + sidecars)
}
