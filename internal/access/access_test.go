package access

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func named(name string, units ...string) Caller {
	return NewCaller(&x509.Certificate{Subject: pkix.Name{CommonName: name, OrganizationalUnit: units}})
}

func TestRulesAsPeopleSaveThem(t *testing.T) {
	const text = `# Who may do what.
Rules:
  - Identities: [ " ci-* ", 007 ]
    Namespaces: &games [Games, no]
    VERBS: Allocate
---
rules:
  - identities: ["*"]
    role: Region
    namespaces: *games
    verbs: [peer]
`
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, form := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), wide} {
		path := filepath.Join(t.TempDir(), "rules.yaml")
		require.NoError(t, os.WriteFile(path, []byte(form), 0o600))
		file, err := Open(path, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		rules := file.Rules()
		assert.NoError(t, rules.Permit(named("ci-7"), Allocate, "games"))
		assert.NoError(t, rules.Permit(named("007"), Allocate, "no"))
		assert.NoError(t, rules.Permit(named("eu", "region"), Peer, "games"))
		assert.Error(t, rules.Permit(named("eu"), Peer, "games"), "it lacks the role")
		assert.Error(t, rules.Permit(named("eu", "region", "Matchmaker"), Peer, "games"))
		assert.Error(t, rules.Permit(named("not-ci-7"), Allocate, "games"))
		assert.Error(t, rules.Permit(named("ci-7"), Allocate, "games-2"))
		assert.Error(t, rules.Permit(NewCaller(nil), Peer, "games"))
	}
}

func TestMistakesInRulesNameTheirLine(t *testing.T) {
	const whole = "rules:\n- identities: a\n  namespaces: b\n  verbs: status\n"
	for given, want := range map[string]string{
		"":                        "the file is empty",
		"rules:":                  "line 1: rules must be a list",
		"- identities: a":         "line 1: expected the fields rules",
		"rules:\n- identities: a": `line 2: the rule has no namespaces`,
		whole + "  verbs: peer":   "line 5: verbs is given twice",
		whole + "  namespace: c":  `line 5: unknown field "namespace"; did you mean "namespaces"?`,
		whole + "  role:":         `line 5: unknown role ""`,
		whole + "  rate: 0":       "line 5: rate must be",
		whole + "  rate: 10/s":    "line 5: rate must be",
		whole + "  rate: NaN":     "line 5: rate must be",
		whole + "  burst: 5":      "line 5: burst must be",
		strings.Replace(whole, "a\n", "a, b\n", 1): "line 2: identities has a comma",
		strings.Replace(whole, "a\n", "[]\n", 1):   "line 2: identities must be a list of names",
		strings.Replace(whole, "b\n", "b c\n", 1):  `line 3: "b c" cannot be a namespace`,
		strings.Replace(whole, "a\n", "*\n", 1):    `put * in quotes`,
	} {
		_, err := Parse([]byte(given))
		assert.ErrorContains(t, err, want, given)
	}
	nobody, err := Parse([]byte("rules: []"))
	require.NoError(t, err)
	assert.Error(t, nobody.Permit(named("eu"), Status, "games"))
}

func TestCallerNames(t *testing.T) {
	workload := &url.URL{Scheme: "spiffe", Host: "studio", Path: "/lobby"}
	assert.Equal(t, "spiffe://studio/lobby", NewCaller(&x509.Certificate{URIs: []*url.URL{workload}, DNSNames: []string{"lobby"}}).Name)
	assert.Equal(t, "lobby", NewCaller(&x509.Certificate{DNSNames: []string{"lobby"}}).Name)
	assert.Equal(t, "unnamed", NewCaller(&x509.Certificate{}).Name)
	assert.Equal(t, "anonymous", NewCaller(nil).Name)
}

func TestNoCallerCanProduceAnothersSender(t *testing.T) {
	text := rapid.StringMatching(`(a{64})?[a/%2F#]{1,3}`)
	rapid.Check(t, func(t *rapid.T) {
		one, other := named(text.Draw(t, "one")), named(text.Draw(t, "other"))
		oneName, declared, _ := strings.Cut(one.Sender("eu/west"), "/")
		otherName, _, _ := strings.Cut(other.Sender(""), "/")
		assert.Equal(t, "eu/west", declared)
		assert.Equal(t, one.Name == other.Name, oneName == otherName)
		assert.LessOrEqual(t, len(oneName), 64)
	})
}
