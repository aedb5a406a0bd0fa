package trustdir

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/textfile"
)

// Identity is a region or a matchmaker.
type Identity struct {
	Name string     `json:"name"`
	Role certs.Role `json:"role"`
	Settings
	// Path and Expires are set once it is issued.
	Path    string    `json:"path"`
	Expires time.Time `json:"expires"`
}

// Settings are kept beside an identity, so that later commands need not repeat them.
type Settings struct {
	// Endpoints are where other regions call a region. Hosts are its certificate's further names.
	Endpoints []string `json:"endpoints,omitempty"`
	Hosts     []string `json:"hosts,omitempty"`
	// Context, Namespace and Secret are where a region's identity is installed.
	Context   string `json:"context,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Secret    string `json:"secret,omitempty"`
	// Days is how long each certificate lasts. Unset, a year.
	Days int `json:"days,omitempty"`
}

const maxDays = 3650

func (i Identity) dir() string { return filepath.Join(string(i.Role)+"s", i.Name) }

func (i Identity) request() certs.Request {
	lifetime := time.Duration(i.Days) * 24 * time.Hour
	return certs.Request{Name: i.Name, Role: i.Role, Hosts: slices.Concat(i.Endpoints, i.Hosts), Lifetime: lifetime}
}

func (i Identity) check() error {
	switch {
	case len(validation.IsDNS1123Subdomain(i.Name)) > 0 || len(i.Name) > validation.LabelValueMaxLength:
		return fmt.Errorf("%q cannot be a %s's name; use up to 63 lower-case letters, digits, dashes and dots", i.Name, i.Role)
	case i.Days < 0 || i.Days > maxDays:
		return fmt.Errorf("--days is %d; use 1 to %d", i.Days, maxDays)
	case i.Namespace != "" && len(validation.IsDNS1123Label(i.Namespace)) > 0:
		return fmt.Errorf("--namespace: %q cannot be a namespace; use letters, digits and dashes", i.Namespace)
	case i.Secret != "" && len(validation.IsDNS1123Subdomain(i.Secret)) > 0:
		return fmt.Errorf("--secret: %q cannot be a Secret's name; use lower-case letters, digits, dashes and dots", i.Secret)
	case i.Role == certs.Region && len(i.Endpoints) == 0:
		return fmt.Errorf("region %s has no endpoint; write it like %[1]s=%[1]s.example.com:443", i.Name)
	}
	if err := i.checkEndpoints(); err != nil {
		return fmt.Errorf("region %s: %w", i.Name, err)
	}
	return nil
}

// Identities lists the regions, then the matchmakers.
func (d Dir) Identities() ([]Identity, error) {
	identities := []Identity{}
	for _, role := range []certs.Role{certs.Region, certs.Matchmaker} {
		entries, err := os.ReadDir(d.join(Identity{Role: role}.dir()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			identity := Identity{Name: entry.Name(), Role: role}
			if err := d.load(&identity); err != nil {
				return nil, err
			}
			identities = append(identities, identity)
		}
	}
	return identities, nil
}

func (d Dir) load(identity *Identity) error {
	identity.Path = d.join(identity.dir())
	text, err := textfile.Read(identity.Path + ".yaml")
	if err != nil {
		return err
	}
	if err := yaml.UnmarshalStrict(text, &identity.Settings); err != nil {
		return fmt.Errorf("%s.yaml: %w", identity.Path, err)
	}
	cert, err := readCertificate(identity.Path)
	if err == nil {
		identity.Expires = cert.NotAfter
	}
	return err
}

func readCertificate(dir string) (*x509.Certificate, error) {
	text, err := readFile(dir, certs.CertFile)
	if err != nil {
		return nil, err
	}
	material, err := certs.Parse(nil, nil, text)
	if err != nil || len(material.Roots) == 0 {
		return nil, fmt.Errorf("%s is not a certificate; restore it, or move %s away and issue it again", filepath.Join(dir, certs.CertFile), dir)
	}
	return material.Roots[0], nil
}

// Named returns the identities with these names, or all of them if there are no names.
func (d Dir) Named(names []string) ([]Identity, error) {
	all, err := d.Identities()
	if err != nil || len(names) == 0 {
		return all, err
	}
	var named []Identity
	for _, name := range names {
		i := slices.IndexFunc(all, func(identity Identity) bool { return strings.EqualFold(identity.Name, strings.TrimSpace(name)) })
		if i < 0 {
			return nil, fmt.Errorf("%s has no identity named %q; see `billet trust list`", d.path, name)
		}
		named = append(named, all[i])
	}
	return named, nil
}

// Regions keeps only the regions.
func Regions(identities []Identity) []Identity {
	return slices.DeleteFunc(slices.Clone(identities), func(i Identity) bool { return i.Role != certs.Region })
}

// Complete fills in what each identity leaves unset from its earlier settings, and refuses those that cannot be issued.
func (d Dir) Complete(wanted []Identity) error {
	known, err := d.Identities()
	if err != nil {
		return err
	}
	for n := range wanted {
		next := &wanted[n]
		sameName := func(other Identity) bool { return other.Name == next.Name }
		if slices.ContainsFunc(wanted[:n], sameName) {
			return fmt.Errorf("%s is named twice; give all its endpoints at once, with commas between", next.Name)
		}
		if i := slices.IndexFunc(known, sameName); i >= 0 {
			last := known[i]
			if last.Role != next.Role {
				return fmt.Errorf("%s is already a %s; access rules go by name, so choose another", next.Name, last.Role)
			}
			next.Context = cmp.Or(next.Context, last.Context)
			next.Namespace = cmp.Or(next.Namespace, last.Namespace)
			next.Secret = cmp.Or(next.Secret, last.Secret)
			next.Days = cmp.Or(next.Days, last.Days)
			if next.Hosts == nil {
				next.Hosts = last.Hosts
			}
			if next.Endpoints == nil {
				next.Endpoints = last.Endpoints
			}
		}
		if err := next.check(); err != nil {
			return err
		}
	}
	return nil
}

// Issue records the identities, and returns those that got a new key: the new, the changed or, with renew, all.
// If any is refused, nothing is written.
func (d Dir) Issue(wanted []Identity, renew bool) (issued []Identity, err error) {
	authority, err := d.authority()
	if err != nil {
		return nil, err
	}
	trusted, err := d.trusted()
	if err != nil {
		return nil, err
	}
	bundles := make([]certs.Bundle, len(wanted))
	for i, identity := range wanted {
		if bundles[i], err = authority.Issue(identity.request()); err != nil {
			return nil, fmt.Errorf("%s %s: %w", identity.Role, identity.Name, err)
		}
		bundles[i].CAPEM = trusted
	}
	for i, identity := range wanted {
		changed := renew || !d.holds(identity)
		if err := d.save(identity); err != nil {
			return issued, err
		}
		if !changed {
			continue
		}
		if err := d.put(identity.dir(), bundles[i]); err != nil {
			return issued, err
		}
		if err := d.load(&identity); err != nil {
			return issued, err
		}
		issued = append(issued, identity)
	}
	return issued, nil
}

// holds reports whether the certificate on file was issued for the same hosts and lifetime.
func (d Dir) holds(identity Identity) bool {
	last := Identity{Name: identity.Name, Role: identity.Role}
	return d.load(&last) == nil && last.Days == identity.Days && slices.Equal(last.request().Hosts, identity.request().Hosts)
}

func (d Dir) save(identity Identity) error {
	settings, err := yaml.Marshal(identity.Settings)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(d.join(identity.dir())), 0o700); err != nil {
		return err
	}
	return d.write(identity.dir()+".yaml", settings)
}
