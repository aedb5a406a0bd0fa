package doctor

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/peer"
	"github.com/billet-project/billet/cmd/internal/cli/status"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/policy"
)

const renewCure = "run `billet trust renew --install`, or renew it where it was issued"

// unusable is a Secret that is missing or holds no identity.
type unusable struct{ error }

func (e *exam) readSecret(ctx context.Context, key client.ObjectKey) (*certs.Material, error) {
	var secret corev1.Secret
	if err := e.cluster.Get(ctx, key, &secret); apierrors.IsNotFound(err) {
		return nil, unusable{fmt.Errorf("there is no Secret %s", key)}
	} else if err != nil {
		return nil, err
	}
	material, err := certs.Parse(secret.Data[certs.CertFile], secret.Data[certs.KeyFile], secret.Data[certs.CAFile])
	if err == nil && material.Certificate == nil {
		err = fmt.Errorf("it has no %s and %s", certs.CertFile, certs.KeyFile)
	}
	if err != nil {
		return nil, unusable{fmt.Errorf("in Secret %s: %w", key, err)}
	}
	return material, nil
}

// allocator is the zero Component if there is none, or it cannot be read.
func (e *exam) allocator() kubeclient.Component {
	components, _ := e.components() // Components reports the error
	return append(components.Running(kubeclient.Allocator), kubeclient.Component{})[0]
}

func (e *exam) identity(ctx context.Context) (*certs.Material, error) {
	if e.Identity != nil {
		return e.Identity, nil
	}
	return e.readSecret(ctx, client.ObjectKey{Namespace: e.System, Name: e.identitySecret()})
}

// identitySecret is the Secret that the allocator names or mounts.
func (e *exam) identitySecret() string {
	allocator := e.allocator()
	name := cmp.Or(allocator.Flag("tls-secret"), kubeclient.IdentitySecret)
	if mounted := allocator.Mounted(allocator.Flag("tls-dir")).Secret; mounted != nil {
		name = mounted.SecretName
	}
	return name
}

func (e *exam) checkIdentity(ctx context.Context, c *Check) error {
	allocator := e.allocator()
	if slices.Contains(allocator.Container.Args, "--disable-tls") {
		c.find(Warning, "set the chart's tls.mode to mutual, unless a mesh guards it", "the allocator serves anyone, in cleartext")
		return nil
	}
	name := cmp.Or(allocator.Flag("cluster-name"), "NAME")
	issue := fmt.Sprintf("run `billet trust region %s=ENDPOINT --install --context %s -n %s --secret %s`",
		display.Word(name), display.Word(e.cluster.Context), e.System, display.Word(e.identitySecret()))
	material, err := e.identity(ctx)
	if errors.As(err, new(unusable)) {
		c.find(Problem, issue+"; if the identity is kept in files, pass --tls-dir", "the allocator has no identity: %v", err)
		return nil
	} else if err != nil {
		return err
	}
	own := material.Certificate.Leaf
	c.Examined = fmt.Sprintf("%s, until %s", own.Subject.CommonName, own.NotAfter.Format(time.DateOnly))
	e.checkDates(c, "the allocator's certificate", own, renewCure)
	if certs.Matchmaker.In(own) {
		c.find(Problem, "delete that Secret, and "+issue, "the allocator's identity is a matchmaker's, which cannot serve or act as a region")
	}
	// While a CA is being replaced, only the one that lasts longest matters.
	if len(material.Roots) > 0 {
		last := slices.MaxFunc(material.Roots, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		e.checkDates(c, "the CA", last, "replace it with `billet trust rotate`")
	}
	return nil
}

func (e *exam) checkDates(c *Check, whose string, cert *x509.Certificate, cure string) {
	switch left, day := cert.NotAfter.Sub(e.now), cert.NotAfter.Format(time.DateOnly); {
	case left < 0:
		c.find(Problem, cure, "%s expired on %s", whose, day)
	case left < status.ExpiryWarning:
		c.find(Warning, cure, "%s expires on %s", whose, day)
	}
}

// handshake is one endpoint of one policy.
type handshake struct {
	policy, endpoint string
	// namespace is the one that the policy leads to.
	namespace string
	identity  *certs.Material
	// connected is whether the allocator says that it reaches the policy's cluster, or is not meant to.
	connected bool

	cert  *x509.Certificate
	fault *peer.Fault
	// missingRule is what the other side lacks to know this identity as a region.
	missingRule string
}

// checkPeers connects only to the endpoints that policies name, with the credentials that the allocator would use.
func (e *exam) checkPeers(ctx context.Context, c *Check) error {
	handshakes, err := e.handshakes(ctx, c)
	if err != nil {
		return err
	}
	var probes errgroup.Group
	probes.SetLimit(32)
	for _, h := range handshakes {
		probes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, e.PeerTimeout)
			defer cancel()
			h.cert, h.fault = peer.Probe(ctx, h.endpoint, h.identity)
			if h.fault == nil && !certs.Region.In(h.identity.Certificate.Leaf) {
				// Stock Agones has no peer service, and a refusal of it shows in the policy's status.
				h.missingRule, _ = peer.MissingRule(ctx, h.endpoint, h.namespace, h.identity)
			}
			return nil
		})
	}
	err = probes.Wait()
	for _, h := range handshakes {
		switch {
		case h.fault == nil:
			e.checkDates(c, "the certificate of "+h.endpoint, h.cert, renewCure)
			if h.missingRule != "" {
				c.find(Warning, "give this region a certificate from `billet trust region`; or, if no matchmaker shares this one, add "+h.missingRule+
					" to that region's allocator.accessRules, beside rules for its other callers",
					"policy %s: %s does not know this certificate as a region's, so it takes a Release only from an upgraded allocator",
					h.policy, h.endpoint)
			}
		case h.fault.Unreachable && h.connected:
			c.find(Warning, "nothing, if only regions may call it; otherwise "+h.fault.Cure,
				"policy %s: %s is not reachable from this machine: %s", h.policy, h.endpoint, h.fault.Cause)
		default:
			c.find(Problem, h.fault.Cure, "policy %s: %s: %s", h.policy, h.endpoint, h.fault.Cause)
		}
	}
	c.Examined = "TLS with " + display.Count(len(handshakes), "endpoint")
	return err
}

func (e *exam) handshakes(ctx context.Context, c *Check) (handshakes []*handshake, _ error) {
	policies, err := e.policies()
	if err != nil {
		return nil, err
	}
	own, ownErr := e.identity(ctx)
	for _, group := range kubeclient.ByNamespace(policies) {
		rows := status.FromPolicies(group)
		for i, p := range policy.NewTable(group, "").Policies {
			if p.Invalid != nil || len(p.Endpoints) == 0 {
				continue
			}
			name, identity, err := rows[i].Namespace+"/"+p.Name, own, ownErr
			if p.SecretName != "" {
				identity, err = e.readSecret(ctx, client.ObjectKey{Namespace: rows[i].Namespace, Name: p.SecretName})
			}
			extra, caErr := certs.Parse(nil, nil, p.ServerCA)
			switch {
			case err != nil && p.SecretName == "":
				c.find(Skipped, "see Identity, or pass --tls-dir", "peers that are called with the allocator's identity: %v", err)
			case errors.As(err, new(unusable)):
				c.find(Problem, "give that Secret tls.crt and tls.key, or remove secretName to use the allocator's identity",
					"policy %s: %v", name, err)
			case err != nil:
				c.find(Skipped, "run this as someone who may read that", "policy %s: %v", name, err)
			case caErr != nil:
				c.find(Problem, "give a PEM certificate, in base64",
					"policy %s: serverCa %s", name, strings.TrimPrefix(caErr.Error(), certs.CAFile+" "))
			default:
				identity = &certs.Material{Certificate: identity.Certificate, Roots: slices.Concat(identity.Roots, extra.Roots)}
				connected := rows[i].Health != status.Unwell && rows[i].Health != status.Unknown
				for _, endpoint := range p.Endpoints {
					handshakes = append(handshakes, &handshake{
						policy: name, endpoint: endpoint, namespace: p.Namespace, identity: identity, connected: connected,
					})
				}
			}
		}
	}
	return handshakes, nil
}

func (e *exam) checkPolicies(ctx context.Context, c *Check) error {
	policies, err := e.policies()
	if err != nil {
		return err
	}
	c.Examined = fmt.Sprintf("%d found", len(policies))
	agones, _ := e.besideAgones(ctx) // Resources reports the error
	report := status.Report{Rows: status.FromPolicies(policies)}
	everyContext := e.EveryContext(e.cluster.Context, report.Rows)
	for _, row := range report.Rows {
		name, target := row.Namespace+"/"+row.Policy, display.Word(row.Cluster)+" -n "+row.Namespace
		switch {
		case row.Health == status.Unwell:
			cause, cure := splitCure(row.Message)
			c.find(Problem, cure, "policy %s is %s: %s", name, row.Reason, cause)
		case row.Reason == status.ReasonOtherName:
			cause, cure := splitCure(row.Message)
			c.find(Warning, cure, "policy %s is %s", name, cause)
		case row.Health == status.Drained:
			c.find(Warning, "when it should have matches again, "+e.undrain(target, everyContext), "policy %s is drained", name)
		case row.Health == status.Unknown && agones:
			c.find(Skipped, "run `billet status --endpoint HOST --tls-dir DIR`", "Agones's policies have no status to read")
		case row.Health == status.Unknown:
			c.find(Warning, "if that lasts, see Components and Permissions", "policy %s: %s", name, row.Message)
		}
		if row.Difference.Problem {
			cause, cure := splitCure(row.Difference.Message)
			if finish, undo := row.SettleDrain(everyContext); finish != "" {
				cure += ". To finish it, `" + finish + "`; to undo it, `" + undo + "`"
			}
			c.find(Problem, cure, "in namespace %s, a drain is incomplete: %s", row.Namespace, cause)
		}
	}
	for _, out := range status.SoldOutIn(policies) {
		if out.Refusing {
			c.find(Problem, "see "+e.run("billet status --fleet %s -n %s", display.Word(out.Fleet), out.Namespace),
				"Fleet %s/%s is sold out in every usable cluster, and requests for it fail", out.Namespace, out.Fleet)
		}
	}
	for _, namespace := range report.Stranded() {
		c.find(Problem, "mend or undrain one of its clusters",
			"namespace %s has no usable cluster, so its multi-cluster requests fail", namespace)
	}
	return nil
}

// undrain covers every region, since an undrain in one alone leaves the drain incomplete.
func (e *exam) undrain(target, everyContext string) string {
	if everyContext == "" {
		return e.run("billet undrain %s", target) + ", and add --context for each other region that requests enter through"
	}
	return "`billet undrain " + target + everyContext + "`"
}

// splitCure takes apart the message of a policy's condition, which ends with its cure.
func splitCure(message string) (cause, cure string) {
	if i := strings.LastIndex(message, "; "); i >= 0 {
		return message[:i], message[i+2:]
	}
	return message, "see Peers"
}
