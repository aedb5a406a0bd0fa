// Package crds holds everything that defines and validates Billet's resources. None of it needs a webhook,
// so the API server never has to reach a Pod.
package crds

import _ "embed"

//go:embed crds.yaml
var definitions string

// Manifest returns the CRDs, then the admission policies and their bindings, as multi-document YAML.
func Manifest() []byte {
	return []byte(definitions)
}
