package autoscaler

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

const (
	webhookTimeout     = 15 * time.Second
	defaultWebhookPort = 8000
	// A reply usually repeats the request, with up to 256 KiB of the Fleet's annotations.
	maxReplyBytes = 4 << 20
)

// question is what a webhook or a module is told.
type question struct {
	UID         types.UID         `json:"uid"`
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace"`
	Status      fleetStatus       `json:"status"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// fleetStatus has only the fields that Agones sends, for webhooks that decode strictly.
type fleetStatus struct {
	agonesv1.Totals
	Allocations int64 `json:"allocations"`
}

func webhookURL(webhook *autoscalingv1.Webhook) string {
	service := webhook.Service
	if service == nil {
		return webhook.URL
	}
	scheme := "http"
	if len(webhook.CABundle) > 0 {
		scheme = "https"
	}
	return fmt.Sprintf("%s://%s.%s.svc:%d/%s", scheme, service.Name, cmp.Or(service.Namespace, "default"),
		cmp.Or(service.Port, defaultWebhookPort), strings.TrimPrefix(service.Path, "/"))
}

// endpoint is one webhook, or the source of a module, and its warm connection.
type endpoint struct {
	url    string
	client *http.Client
}

func newEndpoint(webhook *autoscalingv1.Webhook) (endpoint, error) {
	roots, err := sizing.TrustedRoots(webhook)
	transport := &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		IdleConnTimeout: 90 * time.Second,
	}
	return endpoint{webhookURL(webhook), &http.Client{Transport: transport, Timeout: webhookTimeout}}, err
}

func newQuestion(fleet *agonesv1.Fleet) ([]byte, error) {
	return json.Marshal(struct {
		Request  question       `json:"request"`
		Response *sizing.Answer `json:"response"`
	}{Request: question{
		UID: uuid.NewUUID(), Name: fleet.Name, Namespace: fleet.Namespace, Labels: fleet.Labels, Annotations: fleet.Annotations,
		Status: fleetStatus{fleet.Status.Totals, fleet.Status.Allocations},
	}})
}

func (e endpoint) call(ctx context.Context, fleet *agonesv1.Fleet) (sizing.Answer, error) {
	body, err := newQuestion(fleet)
	if err != nil {
		return sizing.Answer{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return sizing.Answer{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	// Never sent. It lets net/http repeat the call when the server has just closed the idle connection.
	request.Header["Idempotency-Key"] = nil
	reply, err := e.send(request)
	if err != nil {
		return sizing.Answer{}, err
	}
	defer reply.Close()
	return readAnswer(reply)
}

// send returns the body of a reply with status 200.
func (e endpoint) send(request *http.Request) (io.ReadCloser, error) {
	response, err := e.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("the reply has status %d, not 200", response.StatusCode)
	}
	return response.Body, nil
}

func readAnswer(body io.Reader) (sizing.Answer, error) {
	text, err := io.ReadAll(io.LimitReader(body, maxReplyBytes+1))
	if err != nil {
		return sizing.Answer{}, fmt.Errorf("reading the reply: %w", err)
	}
	if len(text) > maxReplyBytes {
		return sizing.Answer{}, fmt.Errorf("the reply is over %d MiB", maxReplyBytes>>20)
	}
	var reply struct {
		Response *sizing.Answer `json:"response"`
	}
	switch err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &reply); {
	case err != nil:
		return sizing.Answer{}, fmt.Errorf("the reply is not the expected JSON: %w", err)
	case reply.Response == nil:
		return sizing.Answer{}, errors.New(`the reply has no "response"; send {"response": {"scale": true, "replicas": 5}}`)
	case reply.Response.Scale && reply.Response.Replicas == nil:
		reply.Response.Replicas = new(int32(0)) // encoders leave zeros out
	case reply.Response.Scale && *reply.Response.Replicas < 0:
		return sizing.Answer{}, errors.New(`the reply says to scale, so "response.replicas" must be 0 or more`)
	}
	return *reply.Response, nil
}
