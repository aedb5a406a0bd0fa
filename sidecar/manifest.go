package sidecar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"

	"go.yaml.in/yaml/v3"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/textfile"
	"github.com/billet-project/billet/internal/yamlfile"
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
	if err := json.Unmarshal(document.Text, &server); err != nil {
		return nil, fmt.Errorf("%s: %w", path, document.Explain(err))
	}

	// A manifest for a newer Agones must still load, but a misspelt field must not pass in silence.
	strict := json.NewDecoder(bytes.NewReader(document.Text))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&agonesv1.GameServer{}); err != nil {
		log.Warn("ignoring part of the file; check its spelling and indentation", "file", path, "error", err)
	}
	if len(server.Spec.Counters) > len(server.Status.Counters) || len(server.Spec.Lists) > len(server.Status.Lists) {
		log.Warn("local mode reads counters and lists under status, not spec", "file", path)
	}
	if server.Spec.Players != nil && server.Status.Players == nil {
		log.Warn("local mode reads the player capacity from status.players.capacity, not spec", "file", path)
	}
	return &server, nil
}

// findServer returns the only document that is a GameServer.
func findServer(text []byte) (yamlfile.JSON, error) {
	documents, err := yamlfile.Parse(text)
	if err != nil {
		return yamlfile.JSON{}, err
	}
	var found []*yaml.Node
	var others []string
	for _, document := range documents {
		if kind := kindOf(document); strings.EqualFold(kind, "GameServer") {
			found = append(found, document)
		} else if kind != "" {
			others = append(others, kind)
		}
	}
	if len(found) == 0 && len(others) > 0 {
		return yamlfile.JSON{}, fmt.Errorf("kind is %.40q; the file must hold a document of kind GameServer", others[0])
	}
	if len(found) != 1 {
		return yamlfile.JSON{}, fmt.Errorf("found %d documents of kind GameServer; the file must hold exactly one", len(found))
	}
	// Local mode makes no Pod, and a Pod's file modes are octal on purpose.
	return yamlfile.ToJSON(found[0], "spec.template")
}

// kindOf takes a resource that names no kind for a GameServer.
func kindOf(document *yaml.Node) (kind string) {
	for name, value := range yamlfile.Fields(document) {
		switch strings.ToLower(name.Value) {
		case "kind":
			if named := strings.TrimSpace(value.Value); named != "" && !yamlfile.IsNull(value) {
				return named
			}
		case "metadata", "spec", "status":
			kind = "GameServer"
		}
	}
	return kind
}
