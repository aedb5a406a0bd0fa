package yamlfile_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	kubectl "sigs.k8s.io/yaml"

	"github.com/billet-project/billet/internal/fuzztest"
	"github.com/billet-project/billet/internal/yamlfile"
)

func toJSON(text string) (yamlfile.JSON, error) {
	documents, err := yamlfile.Parse([]byte(text))
	if err != nil {
		return yamlfile.JSON{}, err
	}
	if len(documents) != 1 {
		return yamlfile.JSON{}, fmt.Errorf("%d documents", len(documents))
	}
	return yamlfile.ToJSON(documents[0])
}

func TestValuesMeanWhatTheyDoToKubectl(t *testing.T) {
	for _, text := range []string{
		"a: [yes, No, on, OFF, y, true, 'no', nope, ~, '']",
		"a: [0, -1, +2, 0x10, 1_000, 100.0, 1e3, 0.5, '010', 1.2.3, 2030-01-01]",
		"a: |\r\n  one\r\n  two\r\nb: c\r",
		"a: &a {b: 1, c: 2}\nd: {<<: [*a, {e: 3}], c: 4}\nf: *a",
	} {
		want, err := kubectl.YAMLToJSON([]byte(text))
		require.NoError(t, err)
		got, err := toJSON(text)
		require.NoError(t, err, text)
		assert.JSONEq(t, string(want), string(got.Text))
	}
}

func TestMistakesHaveTheirLine(t *testing.T) {
	bomb := "a0: &a0 " + strings.Repeat("x", 1000) + "\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"a:\n  b: [1, 010]":        "line 2: a.b[1]: YAML can read 010 as octal",
		"a:\n  b: -08":             "line 2: a.b: YAML can read -08 as octal",
		"a: .inf":                  "line 1: a: .inf is not a plain number",
		"a: 1\nb: 2\na: 3":         "line 3: a is given twice, first on line 1",
		"{\"a\": 1,\r\n\"a\": 2}":  "line 2: a is given twice, first on line 1",
		"a: 1\n---\n\ufeffb: 2":    "line 3: a stray byte-order mark",
		"\ufeffa: 1":               "line 1: a stray byte-order mark",
		"a: 1\nb: \"c\\/d\"":       `line 2 has \/`,
		"a: 1\nb: {{ .Values.b }}": "line 2: a field's name must be text",
		"a: 1\n<<: b":              `line 2: << cannot merge "b"`,
		"a: &a [*a]":               "nested more than 100 deep",
		strings.Repeat("- ", 102):  "nested more than 100 deep",
		bomb:                       "with its aliases written out, the file is over 8 MiB",
	} {
		_, err := toJSON(text)
		assert.ErrorContains(t, err, want, "%.60q", text)
	}
}

func TestADecodersErrorIsTracedToTheFile(t *testing.T) {
	for text, want := range map[string]string{
		"ports:\n- port: 1\n- port: x":                   `line 3: ports[1].port: found "x" where a whole number belongs`,
		"{\"ports\": [{\"port\": 1},\n{\"port\": 1.5}]}": "line 2: ports[1].port: 1.5 has a decimal point",
		"labels: {}\nports:\n  port: 1":                  "line 2: ports: found fields where a list belongs",
		"labels:\n  a: b\n  c: off":                      "line 3: labels[c]: Kubernetes reads off as a number or a boolean",
	} {
		document, err := toJSON(text)
		require.NoError(t, err)
		var into struct {
			Labels map[string]string `json:"labels"`
			Ports  []struct {
				Port int32 `json:"port"`
			} `json:"ports"`
		}
		err = json.Unmarshal(document.Text, &into)
		require.Error(t, err)
		assert.ErrorContains(t, document.Explain(err), want)
	}
}

// FuzzToJSON checks that what comes out is JSON, and reads back as itself.
// FuzzToJSON checks that a file gives JSON or an error with its line, whatever its line ends, and that JSON keeps its meaning.
func FuzzToJSON(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{`{"a\/b": ["\ud83c\udfae", 9007199254740993, null, true, "no"], "<<": {}}`, "a: &a {b: no}\nc: {<<: *a}", "a: |\n  b\n"},
		Bad:  []string{"a: 1\na: 2", "a: &a [*a]", "a: 010", "a:\n\tb: c"},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := toJSON(text)
		verdict(t, text, err)
		windows, windowsErr := toJSON(fuzztest.CRLF(text))
		fuzztest.SameVerdict(t, err, windowsErr, fuzztest.CRLF(text))
		if err != nil {
			require.Regexp(t, `^(line [1-9]\d*: |\d+ documents$)`, err.Error())
			return
		}
		require.True(t, json.Valid(first.Text), "%s", first.Text)
		require.Equal(t, string(first.Text), string(windows.Text))
		if json.Unmarshal([]byte(text), new(any)) == nil {
			require.JSONEq(t, text, string(first.Text))
		}
		if string(first.Text) != "null" {
			second, err := toJSON(string(first.Text))
			require.NoError(t, err)
			require.JSONEq(t, string(first.Text), string(second.Text))
		}
	})
}
