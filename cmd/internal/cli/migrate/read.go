// Package migrate prepares a move from Agones: it converts Helm values, and finds what the move would break. It changes nothing.
package migrate

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/internal/yamlfile"
)

// maxRelease bounds a Helm release once unpacked. It holds the whole chart.
const maxRelease = 64 << 20

// Values are a chart's values, as encoding/json decodes them.
type Values = map[string]any

// helmHeader is the line that `helm get values` prints first unless it is given -o.
var helmHeader = regexp.MustCompile(`(?im)^(USER-SUPPLIED|COMPUTED) VALUES:[ \t\r]*$`)

// Parse reads a file of values, or the output of `helm get values`.
func Parse(text []byte) (Values, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("is empty, as when the command that wrote it has failed; for no values at all, write {}")
	}
	documents, err := yamlfile.Parse(helmHeader.ReplaceAll(text, nil))
	switch {
	case err != nil:
		return nil, err
	case len(documents) == 0:
		return Values{}, nil
	case len(documents) > 1:
		return nil, yamlfile.Errorf(documents[1].Line, "a second document begins; give one release's values")
	case documents[0].Kind != yaml.MappingNode:
		return nil, yamlfile.Errorf(documents[0].Line, "these are not Helm values; give the output of `helm get values`")
	}
	encoded, err := yamlfile.ToJSON(documents[0])
	if err != nil {
		return nil, err
	}
	var values Values
	return values, json.Unmarshal(encoded.Text, &values)
}

// Release names Agones's Helm release.
type Release struct{ Namespace, Name string }

// Check refuses names that no release can have.
func (r Release) Check() error {
	if _, err := label(r.Namespace); err != nil {
		return fmt.Errorf("--agones-namespace %w", err)
	}
	if _, err := objectName(r.Name); err != nil {
		return fmt.Errorf("--release %w", err)
	}
	return nil
}

var errNoRelease = errors.New("no deployed Helm release")

// Values reads what the user set in the deployed revision, from the Secret in which Helm keeps it.
func (r Release) Values(ctx context.Context, cluster *kubeclient.Cluster) (Values, error) {
	var secrets corev1.SecretList
	deployed := client.MatchingLabels{"owner": "helm", "name": r.Name, "status": "deployed"}
	if err := cluster.List(ctx, &secrets, client.InNamespace(r.Namespace), deployed); err != nil {
		return nil, cluster.Failed("reading Agones's Helm release", err)
	}
	if len(secrets.Items) == 0 {
		return nil, fmt.Errorf("context %s has %w named %s in %s; pass --release and --agones-namespace, or the values with -f",
			cluster.Context, errNoRelease, r.Name, r.Namespace)
	}
	revision := func(secret corev1.Secret) int {
		number, _ := strconv.Atoi(secret.Labels["version"]) // one with no number is the oldest
		return number
	}
	latest := slices.MaxFunc(secrets.Items, func(a, b corev1.Secret) int { return revision(a) - revision(b) })
	values, err := unpack(latest.Data["release"])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s is not a Helm release of up to %d MiB: %w; pass the values with -f",
			latest.Name, maxRelease>>20, err)
	}
	return values, nil
}

func unpack(stored []byte) (Values, error) {
	unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(stored)))
	if err != nil {
		return nil, err
	}
	var release struct {
		Config Values `json:"config"`
	}
	err = json.NewDecoder(io.LimitReader(unzipped, maxRelease)).Decode(&release)
	return release.Config, err
}
