package cli_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func kubeconfigIn(t *testing.T, cluster *sandbox.Cluster, namespace string) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, kubeconfig.Write(path, cluster.Config, namespace))
	return path
}

// keys returns every private key in the trust directory, and checks that nobody else can read any file.
func (s shell) keys() (keys []string) {
	require.NoError(s.t, filepath.WalkDir(s.path("billet-trust"), func(path string, entry fs.DirEntry, err error) error {
		require.NoError(s.t, err)
		info, err := entry.Info()
		require.NoError(s.t, err)
		require.Equal(s.t, map[bool]fs.FileMode{true: 0o700, false: 0o600}[entry.IsDir()], info.Mode().Perm(), path)
		if entry.Name() == "tls.key" {
			key, err := os.ReadFile(path)
			keys = append(keys, string(key))
			return err
		}
		return nil
	}))
	return keys
}

func TestFromNothingToTwoRegions(t *testing.T) {
	t.Parallel()
	f, eu, us := regions(t)
	sh, namespace := online(t), sameNamespace(t)
	addrs := map[string]string{"eu": freeAddr(t), "us": freeAddr(t)}

	sh.ok("trust init")
	sh.ok("trust region --install eu="+addrs["eu"], "us="+addrs["us"]).says("Secret billet-system/allocator-tls created in context us")
	for _, region := range f.Regions { // what the chart's two installs start
		_, port, _ := strings.Cut(addrs[region.Name], ":")
		sh.start(region.Name+".log", fmt.Sprintf(
			"allocator --cluster-name %s --namespaces %s --tls-secret allocator-tls "+
				"--bind-address 127.0.0.1 --grpc-port %s --health-port 0 --kubeconfig %s",
			region.Name, namespace, port, kubeconfigIn(t, region.Cluster, "billet-system")))
	}
	sh.ok("trust policies --apply -n " + namespace).says("region us: policy for eu created")

	sh.ok("trust matchmaker lobby")
	require.NoError(t, us.Seed(t.Context(), namespace, 8, nil))
	through := " -n " + namespace + " --endpoint " + addrs["eu"] + " --tls-dir "
	const lobby = "billet-trust/matchmakers/lobby"
	sh.until(0, "status"+through+lobby, "us Ready Connected")
	sh.ok("allocate" + through + lobby).says("Cluster: us")

	t.Log("Repeating the commands replaces no key, and undoes no drain")
	keys := sh.keys()
	sh.ok("drain eu -n " + namespace)
	sh.ok("trust region --install EU="+addrs["eu"]).says("already issued", "unchanged")
	sh.ok("trust policies --apply -n " + namespace).omits("created").omits("configured")
	require.Zero(t, get[policy](t, eu.Cluster, namespace, "eu").Spec.Weight)
	sh.exits(1, "trust region --install asia=localhost --context us").says("did not issue to asia", "never overwritten")
	require.Equal(t, keys, sh.keys())

	t.Log("A step of a rotation waits for the regions to hold the one before")
	require.NoError(t, os.CopyFS(sh.path("old"), os.DirFS(sh.path(lobby))))
	sh.ok("trust rotate begin")
	sh.exits(1, "trust rotate switch --install").says("would cut it off")
	sh.ok("trust install").says("configured in context eu", "configured in context us")
	sh.ok("trust rotate switch --install")
	sh.ok("trust rotate finish --install")
	sh.until(1, "status"+through+"old", "certificate")
	sh.until(0, "allocate --key rotated"+through+lobby, "Cluster: us")

	sh.ok("trust renew us --install").omits("region eu")
	installed := get[corev1.Secret](t, us.Cluster, "billet-system", "allocator-tls")
	require.Equal(t, sh.read("billet-trust/regions/us/tls.key"), string(installed.Data["tls.key"]))
	require.Subset(t, sh.keys(), keys)

	t.Log("A new address reaches the policies")
	moved := strings.Replace(addrs["us"], "127.0.0.1", "localhost", 1)
	sh.ok("trust region --install --host 127.0.0.1 us=" + moved).says("issued in")
	sh.ok("trust policies --apply -n " + namespace).says("region eu: policy for us configured")
	sh.until(3, "status"+through+lobby, `cluster "eu" has weight 0 here and 100 in us`)
	sh.ok("undrain eu -n " + namespace)
	sh.until(0, "status -o json"+through+lobby, "connected to "+moved)
}

func TestInstallElsewhere(t *testing.T) {
	t.Parallel()
	_, _, us := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, us.Cluster)+"-new"
	sh.ok("trust init")
	sh.exits(1, "trust region --install asia=localhost").says(`no context "asia"`, `["dead" "eu" "us"]`)
	sh.exits(1, "trust region --install a=localhost b=localhost --context a=us --context b=us -n "+namespace).says("both use context us")
	require.Len(t, sh.keys(), 1)

	sh.ok("trust region asia=localhost --context us --secret identity -n " + namespace)
	sh.ok("trust install asia")
	require.Equal(t, corev1.SecretTypeTLS, get[corev1.Secret](t, us.Cluster, namespace, "identity").Type)
}

func TestTrustOffline(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	sh.exits(1, "trust region eu=eu.example.com").says("billet trust init")
	sh.ok("trust init")
	keys := sh.keys()
	for line, phrase := range map[string]string{
		"init":                                   "never overwritten",
		"region eu":                              "has no endpoint",
		"region eu=a.example ../us=b.example":    "cannot be a region's name",
		"region eu=a.example us=https://b/":      "no scheme or path",
		"region eu=a.example eu=b.example":       "named twice",
		"region eu=a.example --host not/a/host":  "neither a DNS name",
		"region eu=a.example us=b --context one": "which of these regions",
		"region eu=a.example --secret No_Good":   "--secret",
		"matchmaker lobby --days 99999":          "use 1 to 3650",
		"renew nobody":                           "no identity named",
		"renew":                                  "nothing to renew",
		"rotate switch":                          "the next is `billet trust rotate begin`",
		"policies":                               "no region",
	} {
		sh.exits(1, "trust "+line).says(phrase)
	}
	require.Equal(t, keys, sh.keys(), "a refusal leaves nothing half done")

	sh.ok("trust region eu=eu.example.com us=us.example.com:8443,[2001:db8::1]")
	sh.exits(1, "trust matchmaker eu").says("already a region")
	sh.ok("trust list").says("us region", "us.example.com:8443,[2001:db8::1]")
	sh.stdin = sh.ok("trust policies -n games").stdout
	sh.ok("plan -f -").says("Namespace games", "eu eu eu 1 100 50%", "eu us 100%")
}
