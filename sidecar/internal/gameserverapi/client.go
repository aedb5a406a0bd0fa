// Package gameserverapi reads, watches and patches one GameServer over plain HTTP.
// client-go's typed clients and informers would double the sidecar's memory.
package gameserverapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

const (
	requestTimeout = 10 * time.Second
	// minWatch is the least that a watch lasts. Each lasts up to twice that, so a fleet's do not end together.
	minWatch = 5 * time.Minute
)

// Client talks to the API server about one GameServer.
type Client struct {
	http       *http.Client
	collection *url.URL
	name       string
}

// New opens no connection.
func New(config *rest.Config, namespace, name string) (*Client, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	host, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	collection := host.JoinPath("apis", agonesv1.GroupVersion.String(), "namespaces", namespace, "gameservers")
	return &Client{http: client, collection: collection, name: name}, nil
}

// Get reads the live object.
func (c *Client) Get(ctx context.Context) (*agonesv1.GameServer, error) {
	server, err := c.object(ctx, http.MethodGet, nil)
	if apierrors.IsForbidden(err) {
		return c.list(ctx) // an account made for Agones may list, but not get
	}
	return server, err
}

func (c *Client) list(ctx context.Context) (*agonesv1.GameServer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target := *c.collection
	target.RawQuery = url.Values{"fieldSelector": {"metadata.name=" + c.name}}.Encode()
	body, err := c.send(ctx, http.MethodGet, &target, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var list struct{ Items []json.RawMessage }
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return nil, fmt.Errorf("decoding the list of GameServers: %w", err)
	}
	if len(list.Items) == 0 {
		return nil, apierrors.NewNotFound(agonesv1.GroupVersion.WithResource("gameservers").GroupResource(), c.name)
	}
	return decode(list.Items[0])
}

// Patch sends a JSON merge patch, once, and returns the result.
func (c *Client) Patch(ctx context.Context, patch []byte) (*agonesv1.GameServer, error) {
	return c.object(ctx, http.MethodPatch, patch)
}

// Watch reports the current object and each later version. It returns nil when the API server ends the watch.
func (c *Client) Watch(ctx context.Context, report func(server *agonesv1.GameServer, deleted bool)) error {
	lifetime := minWatch + rand.N(minWatch)
	ctx, cancel := context.WithTimeout(ctx, lifetime+requestTimeout)
	defer cancel()
	target := *c.collection
	target.RawQuery = url.Values{
		"watch":          {"true"},
		"fieldSelector":  {"metadata.name=" + c.name},
		"timeoutSeconds": {strconv.Itoa(int(lifetime.Seconds()))},
	}.Encode()
	body, err := c.send(ctx, http.MethodGet, &target, nil)
	if err != nil {
		return err
	}
	defer body.Close()

	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if event.Type == watch.Error {
			return statusError(http.StatusInternalServerError, event.Object)
		}
		server, err := decode(event.Object)
		if err != nil {
			return err
		}
		report(server, event.Type == watch.Deleted)
	}
}

func (c *Client) object(ctx context.Context, method string, patch []byte) (*agonesv1.GameServer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.send(ctx, method, c.collection.JoinPath(c.name), patch)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	return decode(text)
}

func (c *Client) send(ctx context.Context, method string, target *url.URL, patch []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(patch))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	if patch != nil {
		request.Header.Set("Content-Type", string(types.MergePatchType))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10)) // the code alone is enough
		failure := statusError(response.StatusCode, text)
		// A 429 for too much load has no Status, and gives its delay in the header alone.
		if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
			failure.ErrStatus.Details = cmp.Or(failure.ErrStatus.Details, &metav1.StatusDetails{})
			failure.ErrStatus.Details.RetryAfterSeconds = int32(seconds)
		}
		return nil, failure
	}
	return response.Body, nil
}

// statusError also copes with answers that are no Status, such as a load balancer's.
func statusError(code int, text []byte) *apierrors.StatusError {
	var status metav1.Status
	if json.Unmarshal(text, &status) != nil || status.Code == 0 {
		status = metav1.Status{Code: int32(code), Message: fmt.Sprintf("HTTP %d: %s", code, bytes.TrimSpace(text))}
	}
	return &apierrors.StatusError{ErrStatus: status}
}

func decode(text []byte) (*agonesv1.GameServer, error) {
	var server agonesv1.GameServer
	if err := json.Unmarshal(text, &server); err != nil {
		return nil, fmt.Errorf("decoding the GameServer: %w", err)
	}
	server.ManagedFields, server.Spec.Template.Raw = nil, nil // large, and never read
	return &server, nil
}
