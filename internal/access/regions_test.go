package access

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func callerNamed(name string, units ...string) Caller {
	return NewCaller(&x509.Certificate{Subject: pkix.Name{CommonName: name, OrganizationalUnit: units}})
}

func TestWhoIsARegion(t *testing.T) {
	var noFile *Rules
	assert.True(t, noFile.IsRegion(callerNamed("eu", "region"), "games"))
	assert.False(t, noFile.IsRegion(callerNamed("eu"), "games"))
	assert.False(t, noFile.IsRegion(NewCaller(nil), "games"))

	for rule, want := range map[string]bool{
		`{identities: [eu], namespaces: [games], verbs: [peer]}`:     true,
		`{identities: [eu], namespaces: [games], verbs: ["*"]}`:      true,
		`{identities: ["*"], namespaces: ["*"], verbs: [peer]}`:      true,
		`{identities: ["*"], namespaces: ["*"], verbs: ["*"]}`:       false,
		`{identities: [eu], namespaces: [other], verbs: [peer]}`:     false,
		`{identities: [us], namespaces: [games], verbs: [peer]}`:     false,
		`{identities: [eu], namespaces: [games], verbs: [allocate]}`: false,
		RegionRule(callerNamed("eu"), "games"):                       true,
	} {
		rules, err := Parse([]byte("rules: [" + rule + "]"))
		require.NoError(t, err)
		assert.Equal(t, want, rules.IsRegion(callerNamed("eu"), "games"), rule)
	}
}

func TestWhereClaimsMayLand(t *testing.T) {
	for field, want := range map[string][]string{
		``:                                {"team-a", "team-b", "shared-eu"},
		`targetNamespaces: []`:            {"team-a"},
		`targetNamespaces: [" Shared-*"]`: {"team-a", "shared-eu"},
		`target_namespaces: team-b`:       {"team-a", "team-b"},
	} {
		rules, err := Parse([]byte(`rules: [{identities: [lobby], namespaces: ["team-*"], verbs: [allocate], ` + field + `}]`))
		require.NoError(t, err)
		var allowed []string
		for _, namespace := range []string{"team-a", "team-b", "shared-eu"} {
			if rules.Targets(callerNamed("lobby"), Allocate, "team-a").Allow(namespace) {
				allowed = append(allowed, namespace)
			}
		}
		assert.Equal(t, want, allowed, field)
	}
	_, err := Parse([]byte(`rules: [{identities: [lobby], namespaces: [a], verbs: [allocate], targetNamespaces: }]`))
	assert.ErrorContains(t, err, "targetNamespaces must be a list", "a blank value must not lift the limit")
}
