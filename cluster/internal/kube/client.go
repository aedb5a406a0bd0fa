// Package kube is the pool's line to the API server. Unlike client-go's clients it sends each
// request once, so that the pool knows which writes are in doubt, and it decodes only the
// fields that the pool reads, one object at a time.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

const (
	component     = "billet-allocator"
	plainJSON     = "application/json"
	metadataJSON  = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	maxErrorBytes = 16 << 10
)

// Resource is a collection that can be listed and watched.
type Resource struct{ group, plural, selector string }

// The resources that the pool follows.
var (
	GameServers = Resource{group: "/apis/" + agonesv1.GroupVersion.String(), plural: "gameservers"}
	Pods        = Resource{group: "/api/v1", plural: "pods", selector: agonesv1.RoleLabel + "=" + agonesv1.RoleGameServer}
	Nodes       = Resource{group: "/api/v1", plural: "nodes"}
	events      = Resource{group: "/api/v1", plural: "events"}
)

func (r Resource) path(namespace string) string {
	if namespace == "" {
		return r.group + "/" + r.plural
	}
	return r.group + "/namespaces/" + url.PathEscape(namespace) + "/" + r.plural
}

func (r Resource) query(namespace string, query url.Values) string {
	if r.selector != "" {
		query.Set("labelSelector", r.selector)
	}
	return r.path(namespace) + "?" + query.Encode()
}

func serverPath(name Name) string {
	return GameServers.path(name.Namespace) + "/" + url.PathEscape(name.Name)
}

// Client talks to one API server.
type Client struct {
	http *http.Client
	base string
}

// New returns a client with the address and credentials in config.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // it would cut watches; every call has its own
	if config.UserAgent == "" {
		config.UserAgent = component
	}
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{http: client, base: strings.TrimSuffix(base.String(), "/")}, nil
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.http.CloseIdleConnections() }

type statusError struct {
	code    int
	message string
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the API server answered %d %s: %s", e.code, http.StatusText(e.code), e.message)
}

// Code returns the HTTP status behind an error, or 0 if the API server gave none.
func Code(err error) int {
	if status, ok := errors.AsType[*statusError](err); ok {
		return status.code
	}
	return 0
}

// Refused reports whether a request that failed with err certainly changed nothing, and never will.
func Refused(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); (ok && op.Op == "dial") || errors.Is(err, errUnconditional) {
		return true
	}
	code := Code(err)
	return code/100 == 4 && code != http.StatusRequestTimeout
}

type call struct {
	method, path, accept, contentType string
	body                              []byte
}

// open returns the body of a successful reply.
func (c *Client) open(ctx context.Context, call call) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, call.method, c.base+call.path, bytes.NewReader(call.body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", call.accept)
	if call.body != nil {
		request.Header.Set("Content-Type", call.contentType)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the code is what counts
	var status metav1.Status
	if json.Unmarshal(text, &status) != nil || status.Message == "" {
		status.Message = strings.TrimSpace(string(text))
	}
	return nil, &statusError{code: response.StatusCode, message: status.Message}
}

func (c *Client) read(ctx context.Context, call call) ([]byte, error) {
	body, err := c.open(ctx, call)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var text bytes.Buffer
	text.Grow(4 << 10)
	_, err = text.ReadFrom(body)
	return text.Bytes(), err
}

func (c *Client) server(ctx context.Context, call call) (*GameServer, error) {
	text, err := c.read(ctx, call)
	if err != nil {
		return nil, err
	}
	var server GameServer
	if err := server.tolerate(json.Unmarshal(text, &server)); err != nil {
		return nil, err
	}
	if server.Meta.Version == 0 {
		return nil, errors.New("the reply is not a GameServer")
	}
	return &server, nil
}

// tolerate keeps an error that spoils only this object, and returns any other.
func (h *Header) tolerate(err error) error {
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		h.Malformed = err
		return nil
	}
	return err
}

// Get reads a GameServer as it is now.
func (c *Client) Get(ctx context.Context, name Name) (*GameServer, error) {
	return c.server(ctx, call{method: http.MethodGet, path: serverPath(name), accept: plainJSON})
}

// Patch writes a GameServer and returns the result.
func (c *Client) Patch(ctx context.Context, name Name, patch *Patch) (*GameServer, error) {
	if patch.Meta.Version == 0 {
		return nil, errUnconditional
	}
	body, _ := json.Marshal(patch) // no field can fail to encode
	return c.server(ctx, call{
		method: http.MethodPatch, path: serverPath(name) + "?fieldValidation=Ignore&fieldManager=" + component,
		accept: plainJSON, contentType: "application/merge-patch+json", body: body,
	})
}

// Now returns the version that a resource has reached, from storage and not from a cache.
func (c *Client) Now(ctx context.Context, resource Resource, namespace string) (Version, error) {
	page, err := readPage(ctx, c, resource.query(namespace, url.Values{"limit": {"1"}}), metadataJSON, func(*Header) {})
	return page.Version, err
}

// Record creates an Event.
func (c *Client) Record(ctx context.Context, event Event, now time.Time) error {
	kind := corev1.EventTypeNormal
	if event.Warning {
		kind = corev1.EventTypeWarning
	}
	body, err := json.Marshal(corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: event.Server.Name + "-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: agonesv1.GroupVersion.String(), Kind: "GameServer",
			Namespace: event.Server.Namespace, Name: event.Server.Name, UID: event.UID,
		},
		Type: kind, Reason: event.Reason, Message: event.Message, Source: corev1.EventSource{Component: component},
		Count: 1, FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now),
	})
	if err != nil {
		return err
	}
	_, err = c.read(ctx, call{method: http.MethodPost, path: events.path(event.Server.Namespace), accept: plainJSON, contentType: plainJSON, body: body})
	return err
}
