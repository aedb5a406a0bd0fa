package sidecar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/textfile"
)

// readServer reads the one GameServer in a YAML or JSON file. It applies no defaults.
func readServer(path string, log *slog.Logger) (*agonesv1.GameServer, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	document, err := findServer(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var server agonesv1.GameServer
	if err := json.Unmarshal(document, &server); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s holds a %s where %s belongs; put text in quotes, and numbers without", mismatch.Field, mismatch.Value, mismatch.Type)
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}

	// A manifest for a newer Agones must still load, but a misspelt field must not pass in silence.
	strict := json.NewDecoder(bytes.NewReader(document))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&agonesv1.GameServer{}); err != nil {
		log.Warn("ignoring part of the file; check its spelling and indentation", "file", path, "error", err)
	}
	if len(server.Spec.Counters) > len(server.Status.Counters) || len(server.Spec.Lists) > len(server.Status.Lists) {
		log.Warn("local mode reads counters and lists under status, not spec", "file", path)
	}
	return &server, nil
}

// findServer returns, as JSON, the only document that is a GameServer or names no kind.
func findServer(text []byte) ([]byte, error) {
	var found [][]byte
	var others []string
	for _, document := range splitDocuments(text) {
		var err error
		if !json.Valid(document) {
			if document, err = yaml.YAMLToJSONStrict(document); err != nil {
				return nil, err
			}
		}
		var head struct {
			Kind                   string
			Metadata, Spec, Status json.RawMessage
		}
		if json.Unmarshal(document, &head) != nil {
			continue
		}
		kind := strings.TrimSpace(head.Kind)
		if strings.EqualFold(kind, "GameServer") || kind == "" && len(head.Metadata)+len(head.Spec)+len(head.Status) > 0 {
			found = append(found, document)
		} else if kind != "" {
			others = append(others, kind)
		}
	}
	if len(found) == 0 && len(others) > 0 {
		return nil, fmt.Errorf("kind is %.40q; the file must hold a document of kind GameServer", others[0])
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("found %d documents of kind GameServer; the file must hold exactly one", len(found))
	}
	return found[0], nil
}

// splitDocuments cuts YAML at each "---" line.
func splitDocuments(text []byte) [][]byte {
	var documents [][]byte
	start := 0
	for _, separator := range regexp.MustCompile(`(?m)^---(\s|$)`).FindAllIndex(text, -1) {
		if len(bytes.TrimSpace(text[start:separator[0]])) > 0 {
			documents = append(documents, text[start:separator[0]])
			start = separator[0]
		}
	}
	return append(documents, text[start:])
}
