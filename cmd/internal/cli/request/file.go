package request

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"google.golang.org/protobuf/encoding/protojson"
	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// position is where protojson found a mistake, in JSON that the user never saw.
var position = regexp.MustCompile(`^proto:.*?\(line \d+:\d+\): `)

// Parse reads the body of either API's allocation call, as JSON or YAML.
func Parse(text []byte) (*billetv1.AllocateRequest, error) {
	body, err := oneDocument(text)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(body, &fields) != nil {
		return nil, errors.New("it is not an object; give the body of an allocation call")
	}
	request := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{}}
	switch {
	case fields["kind"] != nil:
		return nil, errors.New("it is a Kubernetes resource; send it with `kubectl create -f`, or give the body of an allocation call")
	case fields["allocation"] != nil:
		err = protojson.Unmarshal(body, request)
	default:
		err = protojson.Unmarshal(body, request.GetAllocation())
	}
	if err != nil {
		return nil, errors.New(position.ReplaceAllString(err.Error(), ""))
	}
	if request.GetAllocation() == nil {
		return nil, errors.New("allocation is null; say which server to find")
	}
	return request, nil
}

func oneDocument(text []byte) ([]byte, error) {
	var found [][]byte
	for documents := yamlstream.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err != nil {
			return nil, err
		}
		if string(document) != "null" {
			found = append(found, document)
		}
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("it holds %d requests; give one", len(found))
	}
	return found[0], nil
}
