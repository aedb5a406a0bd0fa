package podspec

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	strictjson "sigs.k8s.io/json"
)

// faultyField finds the path of the value that keeps a Pod template from decoding, since
// the decoder names none for a bad quantity. It keeps one branch at a time and decodes again.
func faultyField(template []byte) string {
	const maxTries = 2000 // the search is a courtesy, so a huge template gets a shorter path
	var path, opening, closing string
	tries := 0
	fails := func(document string) bool {
		tries++
		return strictjson.UnmarshalCaseSensitivePreserveInts([]byte(document), &corev1.PodTemplateSpec{}) != nil
	}
	for value := json.RawMessage(template); ; {
		children := branches(value)
		// When the value fails even if emptied, it is of the wrong type and its content is innocent.
		if len(children) == 0 || fails(opening+string(value[:1])+children[0].closing+closing) {
			return path
		}
		i := slices.IndexFunc(children, func(b branch) bool {
			return tries < maxTries && fails(opening+b.opening+string(b.value)+b.closing+closing)
		})
		if i < 0 {
			return path
		}
		child := children[i]
		path, opening, closing, value = path+child.step, opening+child.opening, child.closing+closing, child.value
	}
}

// branch is one member of a JSON object or array, with the text that would enclose it alone.
type branch struct {
	step, opening, closing string
	value                  json.RawMessage
}

func branches(value json.RawMessage) []branch {
	var found []branch
	var members map[string]json.RawMessage
	var items []json.RawMessage
	if json.Unmarshal(value, &members) == nil {
		for _, name := range slices.Sorted(maps.Keys(members)) {
			quoted, _ := json.Marshal(name) // a string always encodes
			found = append(found, branch{"." + name, "{" + string(quoted) + ":", "}", members[name]})
		}
	} else if json.Unmarshal(value, &items) == nil {
		for i, item := range items {
			found = append(found, branch{fmt.Sprintf("[%d]", i), "[", "]", item})
		}
	}
	return found
}
