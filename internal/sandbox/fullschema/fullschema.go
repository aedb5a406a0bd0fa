// Package fullschema lets a benchmark measure what the Pod schema costs on every GameServer update.
package fullschema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/billet-project/billet/api/crds"
)

// GameServerCRD returns a manifest of the GameServer CRD with the whole Pod schema, as Agones has it.
// Apply it over what `billet crds` prints.
func GameServerCRD() ([]byte, error) {
	server, err := find("gameservers.agones.dev")
	if err != nil {
		return nil, err
	}
	fleet, err := find("fleets.agones.dev")
	if err != nil {
		return nil, err
	}
	spec(server).Properties["template"] = spec(fleet).Properties["template"].Properties["spec"].Properties["template"]
	return json.Marshal(server)
}

func spec(crd *apiextensionsv1.CustomResourceDefinition) apiextensionsv1.JSONSchemaProps {
	return crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
}

func find(name string) (*apiextensionsv1.CustomResourceDefinition, error) {
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(crds.Manifest()))
	for {
		var crd apiextensionsv1.CustomResourceDefinition
		switch err := decoder.Decode(&crd); {
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("the manifest has no CRD %s", name)
		case err != nil:
			return nil, fmt.Errorf("reading the manifest: %w", err)
		case crd.Name == name:
			return &crd, nil
		}
	}
}
