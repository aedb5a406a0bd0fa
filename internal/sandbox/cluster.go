// Package sandbox runs Billet on one machine, on loopback, with real API servers and real processes.
// The product has no sandbox mode: it sees ordinary clusters.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/cenkalti/backoff/v4"
	"go.etcd.io/etcd/server/v3/embed"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/api/crds"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/sandbox/apiserver"
	"github.com/billet-project/billet/internal/sandbox/control"
	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

// ClusterOptions configure StartCluster.
type ClusterOptions struct {
	// Manifest is applied before the cluster is returned. Nil means what `billet crds` prints.
	Manifest []byte
	// Progress is told of slow first-time work. Nil means standard error.
	Progress io.Writer
	// APIServerArgs are added to kube-apiserver's flags.
	APIServerArgs []string
}

// Cluster is a real kube-apiserver and its etcd, with no nodes and no controllers.
type Cluster struct {
	// Config belongs to an administrator and has no rate limit. Copy it before changing it.
	Config *rest.Config
	// Kubeconfig is the path of a file that holds Config, with the namespace "default".
	Kubeconfig string
	// These clients are made from Config. Client knows Billet's kinds and the built-in ones.
	Client  client.WithWatch
	Core    kubernetes.Interface
	Dynamic dynamic.Interface
	// APIServer can be frozen and thawed.
	APIServer *proc.Process

	dir   *scratch.Dir
	ports ports.Pool
	etcd  *embed.Etcd
	// These are kept to start both again after a restore.
	etcdPort, etcdPeerPort int
	apiServer              proc.Spec

	mu          sync.Mutex
	stopControl func()
}

// StartCluster returns once the manifest's resources are served and its admission policies enforced.
// The context bounds only the start; Close ends the cluster.
func StartCluster(ctx context.Context, options ClusterOptions) (*Cluster, error) {
	if options.Progress == nil {
		options.Progress = os.Stderr
	}
	if options.Manifest == nil {
		options.Manifest = crds.Manifest()
	}
	binary, err := apiserver.Find(ctx, options.Progress)
	if err != nil {
		return nil, err
	}
	dir, err := scratch.New()
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir}
	if err = c.start(ctx, binary, options.APIServerArgs); err == nil {
		err = c.Apply(ctx, options.Manifest)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, binary string, moreArgs []string) error {
	taken, err := c.ports.Take(3)
	if err != nil {
		return err
	}
	port := taken[0]
	c.etcdPort, c.etcdPeerPort = taken[1], taken[2]
	if c.etcd, err = startEtcd(ctx, c.path("etcd"), c.etcdPort, c.etcdPeerPort); err != nil {
		return err
	}
	if err := c.makeCredentials(port); err != nil {
		return err
	}
	if err := c.makeClients(); err != nil {
		return err
	}
	c.apiServer = proc.Spec{Path: binary, Log: c.logPath("kube-apiserver"), Args: append([]string{
		"--etcd-servers=http://" + ports.Addr(c.etcdPort),
		"--secure-port=" + strconv.Itoa(port),
		// Even Service addresses are on loopback, so nothing the API server is asked to call is elsewhere.
		"--bind-address=" + ports.Loopback,
		"--advertise-address=" + ports.Loopback,
		"--service-cluster-ip-range=127.1.0.0/24",
		"--endpoint-reconciler-type=none",
		"--tls-cert-file=" + c.path("serving.crt"),
		"--tls-private-key-file=" + c.path("serving.key"),
		"--token-auth-file=" + c.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=" + c.Config.Host,
		"--service-account-key-file=" + c.path("accounts.key"),
		"--service-account-signing-key-file=" + c.path("accounts.key"),
		// Nothing here would lift the taint that this plugin puts on new Nodes.
		"--disable-admission-plugins=TaintNodesByCondition",
	}, moreArgs...)}
	c.apiServer.Env = []string{"GOGC=" + os.Getenv("GOGC")} // `make test` trades memory for time
	return c.startAPIServer(ctx)
}

func (c *Cluster) startAPIServer(ctx context.Context) (err error) {
	if c.APIServer, err = proc.Start(c.apiServer); err != nil {
		return err
	}
	return Await(ctx, "kube-apiserver", func(ctx context.Context) error {
		if c.APIServer.Ended() {
			return backoff.Permanent(fmt.Errorf("%s exited:\n%s", c.apiServer.Path, proc.Tail(c.apiServer.Log, 10)))
		}
		return c.Core.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

func (c *Cluster) makeCredentials(port int) error {
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey(ports.Loopback, nil, nil)
	if err != nil {
		return err
	}
	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	c.Config = &rest.Config{
		Host:            "https://" + ports.Addr(port),
		BearerToken:     rand.Text(),
		TLSClientConfig: rest.TLSClientConfig{CAData: servingCert},
		QPS:             -1,
	}
	c.Kubeconfig = c.path("kubeconfig")
	return errors.Join(
		os.WriteFile(c.path("serving.crt"), servingCert, 0o600),
		os.WriteFile(c.path("serving.key"), servingKey, 0o600),
		os.WriteFile(c.path("accounts.key"), accountsKey, 0o600),
		os.WriteFile(c.path("tokens.csv"), []byte(c.Config.BearerToken+",admin,admin,system:masters\n"), 0o600),
		kubeconfig.Write(c.Kubeconfig, c.Config, "default"),
	)
}

func (c *Cluster) makeClients() (err error) {
	if c.Core, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.Config); err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(
		clientgoscheme.AddToScheme, agonesv1.AddToScheme, autoscalingv1.AddToScheme, multiclusterv1.AddToScheme, rolloutv1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}
	c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme})
	return err
}

// StartControl starts, if it has not yet, the stand-in for kube-controller-manager: garbage collection,
// default service accounts and namespace deletion.
func (c *Cluster) StartControl() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopControl == nil {
		c.stopControl, err = control.Start(c.Config)
	}
	return err
}

// Close ends the cluster and removes its files.
func (c *Cluster) Close() {
	if c.stopControl != nil {
		c.stopControl()
	}
	if c.APIServer != nil {
		c.APIServer.Kill()
	}
	if c.etcd != nil {
		c.etcd.Close()
	}
	c.ports.Release()
	c.dir.Remove()
}

// LogDir holds one file for each process that ran in or against this cluster.
func (c *Cluster) LogDir() string { return c.path("logs") }

func (c *Cluster) logPath(name string) string { return filepath.Join(c.LogDir(), name+".log") }

func (c *Cluster) path(name string) string { return filepath.Join(c.dir.Path, name) }
