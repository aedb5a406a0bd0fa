package trustdir

import (
	"crypto/x509"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/certs"
)

func federation(t *testing.T) Dir {
	d, err := Init(t.TempDir())
	require.NoError(t, err)
	_, err = d.Issue([]Identity{
		{Name: "eu", Role: certs.Region, Settings: Settings{Endpoints: []string{"eu.example.com:443"}}},
		{Name: "lobby", Role: certs.Matchmaker},
	}, false)
	require.NoError(t, err)
	return d
}

// holders are the identities as they are on file now.
func holders(t *testing.T, d Dir) (all []*certs.Material) {
	identities, err := d.Identities()
	require.NoError(t, err)
	for _, identity := range identities {
		bundle, err := ReadBundle(identity.Path)
		require.NoError(t, err)
		material, err := certs.Parse(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM)
		require.NoError(t, err)
		all = append(all, material)
	}
	return all
}

func trusts(judge, other *certs.Material) bool {
	_, err := other.Certificate.Leaf.Verify(x509.VerifyOptions{Roots: judge.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil
}

func requireMutualTrust(t *testing.T, all []*certs.Material) {
	t.Helper()
	for _, judge := range all {
		for _, other := range all {
			require.True(t, trusts(judge, other))
		}
	}
}

func TestNoStepOfARotationPartsTheOldFilesFromTheNew(t *testing.T) {
	d := federation(t)
	first := holders(t, d)
	for _, step := range []Step{Begin, Begin, Switch, Switch, Finish, Finish, Begin, Switch, Finish} {
		before := holders(t, d)
		require.NoError(t, d.Rotate(step))
		requireMutualTrust(t, append(before, holders(t, d)...))
	}
	region := holders(t, d)[0]
	require.False(t, trusts(region, first[1]))
	require.Len(t, region.Roots, 1)
	require.NoError(t, region.Certificate.Leaf.VerifyHostname("eu.example.com"))
}

func TestAnInterruptedSwitchIsCompleted(t *testing.T) {
	d := federation(t)
	require.NoError(t, d.Rotate(Begin))
	require.ErrorContains(t, d.Rotate(Finish), "out of order")
	before := holders(t, d)
	require.NoError(t, os.Rename(d.join(signingCA), d.join(previousCA)))

	require.NoError(t, d.Rotate(Switch))
	after := holders(t, d)
	require.NotEqual(t, before[0].Certificate.Leaf.AuthorityKeyId, after[0].Certificate.Leaf.AuthorityKeyId)
	requireMutualTrust(t, append(before, after...))
}
