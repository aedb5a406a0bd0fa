package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox/mirrorpod"
)

const (
	identitySecret = "allocator-tls"
	account        = "billet"

	// accountManifest is no copy of the chart's roles, which the chart's own tests check.
	accountManifest = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: ` + account + `, namespace: ` + systemNamespace + `}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ` + account + `}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: ` + account + `, namespace: ` + systemNamespace + `}]
`
)

// install stores the region's identity in a Secret, and returns the credentials of a service account for Billet's processes.
func (r *Region) install(ctx context.Context) (*rest.Config, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: systemNamespace, Name: identitySecret}, Data: map[string][]byte{}}
	for _, name := range []string{certs.CertFile, certs.KeyFile, certs.CAFile} {
		content, err := os.ReadFile(filepath.Join(r.TLSDir, name))
		if err != nil {
			return nil, err
		}
		secret.Data[name] = content
	}
	if err := r.Client.Create(ctx, secret); err != nil {
		return nil, fmt.Errorf("storing the identity: %w", err)
	}
	if err := r.Apply(ctx, []byte(accountManifest)); err != nil {
		return nil, err
	}
	const lifetime = 365 * 24 * time.Hour // nothing renews it
	token, err := r.Core.CoreV1().ServiceAccounts(systemNamespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime.Seconds()))},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("requesting a token: %w", err)
	}
	config := rest.AnonymousClientConfig(r.Config)
	config.BearerToken = token.Status.Token
	return config, nil
}

// showProcesses keeps a Deployment and Pods in the cluster for the allocators, and for the controller.
func (f *Federation) showProcesses(ctx context.Context, r *Region) error {
	taken, err := f.ports.Take(1)
	if err != nil {
		return err
	}
	deployments := []mirrorpod.Deployment{deploymentOf("allocator", r.Allocators...)}
	if r.Controller != nil {
		deployments = append(deployments, deploymentOf("controller", r.Controller))
	}
	r.stopShowing, err = mirrorpod.Start(ctx, r.Core, mirrorpod.Options{
		Node: r.Name + "-system", Port: taken[0], Namespace: systemNamespace, Account: account, Deployments: deployments,
	})
	return err
}

func deploymentOf(verb string, services ...*Service) mirrorpod.Deployment {
	deployment := mirrorpod.Deployment{Name: "billet-" + verb, Container: verb}
	for _, s := range services {
		deployment.Replicas = append(deployment.Replicas, mirrorpod.Process{
			Args: s.spec.Args, Log: s.Log(), Ready: func() bool { return s.ready.Load() && !s.process.Load().Ended() },
		})
	}
	return deployment
}
