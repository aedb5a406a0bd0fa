package trustdir

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/textfile"
)

// Site is a region with its cluster.
type Site struct {
	Identity
	Cluster *kubeclient.Cluster
}

// Sites opens each region's context: the one recorded for it, or else the one with its name.
func Sites(config kubeclient.Config, regions []Identity) ([]Site, error) {
	var sites []Site
	for _, region := range regions {
		cluster, err := config.Open(cmp.Or(region.Context, region.Name))
		if err != nil {
			return nil, fmt.Errorf("region %s: %w, as in `billet trust region %[1]s --context CONTEXT`", region.Name, err)
		}
		sites = append(sites, Site{region, cluster})
	}
	return sites, nil
}

// SecretKey names the Secret that holds the identity.
func (s Site) SecretKey() client.ObjectKey {
	return client.ObjectKey{Namespace: cmp.Or(s.Namespace, kubeclient.SystemNamespace), Name: cmp.Or(s.Secret, kubeclient.IdentitySecret)}
}

// HasSecret reports whether that Secret can be read.
func (s Site) HasSecret(ctx context.Context) bool {
	return s.Cluster.Get(ctx, s.SecretKey(), &corev1.Secret{}) == nil
}

// installed returns the site's Secret, or nil. It refuses one whose key would be lost by replacing it.
func (d Dir) installed(ctx context.Context, site Site) (*corev1.Secret, error) {
	var secret corev1.Secret
	if err := site.Cluster.Get(ctx, site.SecretKey(), &secret); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, site.Cluster.Failed("reading Secret "+site.SecretKey().String(), err)
	}
	if key := secret.Data[certs.KeyFile]; len(key) > 0 && !d.keeps(site.Identity, key) {
		return nil, fmt.Errorf("context %s: Secret %s holds a key that %s did not issue to %s, and keys are never overwritten; "+
			"check that this is the right cluster, then save and delete that Secret", site.Cluster.Context, site.SecretKey(), d.path, site.Name)
	}
	return &secret, nil
}

// keeps reports whether key is, or once was, the identity's.
func (d Dir) keeps(identity Identity, key []byte) bool {
	key, err := textfile.Decode(key)
	if err != nil {
		return false
	}
	shelf := d.join(filepath.Join(retired, identity.dir()))
	dirs := []string{d.join(identity.dir())}
	entries, _ := os.ReadDir(shelf) // absent until the first renewal
	for _, entry := range entries {
		dirs = append(dirs, filepath.Join(shelf, entry.Name()))
	}
	for _, dir := range dirs {
		if kept, err := readFile(dir, certs.KeyFile); err == nil && bytes.Equal(kept, withLF(key)) {
			return true
		}
	}
	return false
}

// Check reports what would stop Install, and changes nothing.
func (d Dir) Check(ctx context.Context, sites []Site) error {
	for i, site := range sites {
		for _, other := range sites[:i] {
			if other.Cluster.Context == site.Cluster.Context && other.SecretKey() == site.SecretKey() {
				return fmt.Errorf("regions %s and %s both use context %s; give each its own with --context REGION=CONTEXT",
					other.Name, site.Name, site.Cluster.Context)
			}
		}
		if _, err := d.installed(ctx, site); err != nil {
			return err
		}
	}
	return nil
}

// compare returns the site's Secret, if any, and the files that it should hold, unless it already does.
func (d Dir) compare(ctx context.Context, site Site) (secret *corev1.Secret, missing map[string][]byte, err error) {
	bundle, err := ReadBundle(d.join(site.dir()))
	if err != nil {
		return nil, nil, err
	}
	if _, err := certs.Parse(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", d.join(site.dir()), err)
	}
	if secret, err = d.installed(ctx, site); err != nil {
		return nil, nil, err
	}
	for name, content := range bundle.Files() {
		if secret == nil || !bytes.Equal(secret.Data[name], content) {
			return secret, bundle.Files(), nil
		}
	}
	return secret, nil, nil
}

// Current reports whether the site's Secret holds the identity as it is on file.
func (d Dir) Current(ctx context.Context, site Site) (bool, error) {
	_, missing, err := d.compare(ctx, site)
	return missing == nil, err
}

// Install writes the identity to its Secret, creating the namespace if need be.
func (d Dir) Install(ctx context.Context, site Site) (Change, error) {
	secret, missing, err := d.compare(ctx, site)
	if err != nil || missing == nil {
		return Unchanged, err
	}
	key, change := site.SecretKey(), Updated
	if secret != nil {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		maps.Copy(secret.Data, missing)
		err = site.Cluster.Update(ctx, secret)
	} else {
		change = Created
		meta := metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}
		secret = &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeTLS, Data: missing}
		// Only a missing namespace needs the right to create one.
		if err = site.Cluster.Create(ctx, secret); apierrors.IsNotFound(err) {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: key.Namespace}}
			if err = client.IgnoreAlreadyExists(site.Cluster.Create(ctx, namespace)); err == nil {
				err = site.Cluster.Create(ctx, secret)
			}
		}
	}
	if err != nil {
		return Unchanged, site.Cluster.Failed("writing Secret "+key.String(), err)
	}
	return change, nil
}

// Change is what happened to an object, in kubectl's words.
type Change string

// The changes.
const (
	Created   Change = "created"
	Updated   Change = "configured"
	Unchanged Change = "unchanged"
)
