package sizing

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// Answer is what a webhook or a Wasm module replies. Replicas is set if Scale is.
type Answer struct {
	Scale    bool   `json:"scale"`
	Replicas *int32 `json:"replicas"`
}

// target keeps the Fleet as it is unless the answer says to scale.
func (a Answer) target(fleet *agonesv1.Fleet) Target {
	if a.Scale {
		return Target{Replicas: *a.Replicas}
	}
	return Target{Replicas: *cmp.Or(fleet.Spec.Replicas, &fleet.Status.Replicas), Unchanged: true}
}

// webhookSizer is the Webhook policy.
type webhookSizer struct {
	path    string
	webhook *autoscalingv1.Webhook
}

func newWebhookSizer(path string, webhook *autoscalingv1.Webhook) (sizer, error) {
	if _, err := TrustedRoots(webhook); err != nil {
		return nil, invalid("%s.webhook.caBundle: %v", path, err)
	}
	return webhookSizer{path, webhook}, nil
}

func (w webhookSizer) size(in Inputs) (Target, time.Time, error) {
	answer, again, err := in.Answer(w.path, w.webhook)
	return answer.target(in.Fleet), again, err
}

// TrustedRoots returns the CAs of a webhook, or nil for the system's.
func TrustedRoots(webhook *autoscalingv1.Webhook) (*x509.CertPool, error) {
	var roots *x509.CertPool
	if len(webhook.CABundle) > 0 {
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(bytes.TrimPrefix(webhook.CABundle, []byte("\ufeff"))) {
			return nil, errors.New("holds no certificate; give the CA's PEM, encoded once as base64")
		}
	}
	return roots, nil
}
