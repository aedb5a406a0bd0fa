package request

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/strictjson"
	"github.com/billet-project/billet/internal/yamlfile"
)

// Parse reads the body of either API's allocation call, as JSON or YAML, with the decoder that the REST routes use.
func Parse(text []byte) (*billetv1.AllocateRequest, error) {
	documents, err := yamlfile.Parse(text)
	if err != nil {
		return nil, err
	}
	if len(documents) != 1 {
		return nil, fmt.Errorf("it holds %d requests; give one", len(documents))
	}
	document := documents[0]
	switch {
	case document.Kind != yaml.MappingNode:
		return nil, errors.New("it is not an object; give the body of an allocation call")
	case hasField(document, "kind"):
		return nil, errors.New("it is a Kubernetes resource; send it with `kubectl create -f`, or give the body of an allocation call")
	}
	request, err := decode(document)
	if err != nil {
		return nil, err
	}
	if request.GetAllocation() == nil {
		return nil, errors.New("allocation is null; say which server to find")
	}
	return request, nil
}

func hasField(document *yaml.Node, want string) bool {
	for name := range yamlfile.Fields(document) {
		if spelling.Fold(name.Value) == want {
			return true
		}
	}
	return false
}

func decode(document *yaml.Node) (*billetv1.AllocateRequest, error) {
	body, err := yamlfile.ToJSON(document)
	if err != nil {
		return nil, err
	}
	request, decoder := &billetv1.AllocateRequest{}, strictjson.Options{Respelled: body.Respelled}
	if hasField(document, "allocation") {
		err = decoder.Decode(body.Text, "", request)
	} else {
		err = decoder.DecodeAllocation(body.Text, "", request)
	}
	if mistake, ok := errors.AsType[*field.Error](err); ok {
		return nil, yamlfile.Errorf(body.Line(mistake.Offset), "%v", mistake)
	}
	return request, err
}
