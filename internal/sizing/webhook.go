package sizing

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"time"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// Answer is what a webhook replies. Replicas is set if Scale is.
type Answer struct {
	Scale    bool   `json:"scale"`
	Replicas *int32 `json:"replicas"`
}

// webhookSizer is the Webhook policy. It keeps the Fleet as it is unless the webhook said to scale.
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
	if answer.Scale {
		return Target{Replicas: *answer.Replicas}, again, err
	}
	return Target{Replicas: *cmp.Or(in.Fleet.Spec.Replicas, &in.Fleet.Status.Replicas), Unchanged: true}, again, err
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
