// Package apiclient is the pool's client of the API server. It sends each request once, so that the pool
// knows which writes are in doubt, and it decodes only the fields that the pool reads, one object at a time.
package apiclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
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

// Client talks to one API server.
type Client struct {
	rest      *rest.RESTClient
	userAgent string
	// gameServers is where their API group is served. patchTemplate is the URL that metrics give for a Patch.
	gameServers, patchTemplate url.URL
}

// New returns a client with the address and credentials in config.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0                       // it would cut watches; every call has its own
	config.QPS, config.RateLimiter = -1, nil // the pool bounds its own work
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.UserAgent = cmp.Or(config.UserAgent, component)
	// client-go decodes only the Status of a failed list or watch.
	config.ContentConfig = rest.ContentConfig{ContentType: plainJSON, NegotiatedSerializer: metascheme.Codecs.WithoutConversion()}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{rest: client, userAgent: config.UserAgent, gameServers: *client.Get().AbsPath(GameServers.group).URL()}
	c.patchTemplate = *c.patchURL(Name{Namespace: "{namespace}", Name: "{name}"})
	return c, nil
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.rest.Client.CloseIdleConnections() }

// request starts every request. With retries on, client-go would resend a write after a 5xx, though the write may
// have committed, and the pool would see only the second answer.
func (c *Client) request(method string, resource Resource, namespace string) *rest.Request {
	request := c.rest.Verb(method).MaxRetries(0).SetHeader("Accept", plainJSON).
		AbsPath(resource.group).NamespaceIfScoped(namespace, namespace != "").Resource(resource.plural)
	if resource.selector != "" {
		request.Param("labelSelector", resource.selector)
	}
	return request
}

// failedReply returns client-go's account of a reply that was not a success, if err is one.
func failedReply(err error) (metav1.Status, bool) {
	failure, ok := err.(*apierrors.StatusError) //nolint:errorlint // a wrapped one comes from the transport, and is not this request's reply
	if !ok {
		return metav1.Status{}, false
	}
	return failure.ErrStatus, true
}

// stream returns the body of a successful list or watch.
func stream(ctx context.Context, request *rest.Request) (io.ReadCloser, error) {
	body, err := request.Stream(ctx)
	if failure, ok := failedReply(err); ok {
		return nil, newStatusError(failure, failure.Message)
	}
	return body, err
}

// send returns the body of a successful reply. It uses DoRaw, whose error has the reply's HTTP status:
// Do would report the code that the body gives, and whether a write is in doubt must not depend on that.
func send(ctx context.Context, request *rest.Request) ([]byte, error) {
	body, err := request.DoRaw(ctx)
	failure, ok := failedReply(err)
	if !ok {
		return body, err
	}
	return nil, newStatusError(failure, messageIn(body))
}

// messageIn returns what the body of a failed reply says.
func messageIn(body []byte) string {
	body = body[:min(len(body), maxErrorBytes)]
	var status metav1.Status
	if json.Unmarshal(body, &status) != nil || status.Message == "" {
		return strings.TrimSpace(string(body))
	}
	return status.Message
}

func decodeServer(text []byte) (*GameServer, error) {
	var server GameServer
	if err := server.tolerate(json.Unmarshal(text, &server)); err != nil {
		return nil, err
	}
	if server.Meta.Version == 0 {
		return nil, errors.New("the reply is not a GameServer")
	}
	return &server, nil
}

// tolerate notes a field of the wrong type in Malformed, since it spoils only this object. It returns any other error.
func (h *Header) tolerate(err error) error {
	if _, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		h.Malformed = err
		return nil
	}
	return err
}

// Get reads a GameServer as it is now.
func (c *Client) Get(ctx context.Context, name Name) (*GameServer, error) {
	// The name may be a caller's. client-go refuses to send one that is not a path segment, and no server has such a name.
	if len(rest.IsValidPathSegmentName(name.Name)) > 0 {
		return nil, &statusError{code: http.StatusNotFound, message: fmt.Sprintf("no GameServer can be named %q", name.Name)}
	}
	text, err := send(ctx, c.request(http.MethodGet, GameServers, name.Namespace).Name(name.Name))
	if err != nil {
		return nil, err
	}
	return decodeServer(text)
}

// Now returns the version that a resource has reached, from storage and not from a cache.
func (c *Client) Now(ctx context.Context, resource Resource, namespace string) (Version, error) {
	request := c.request(http.MethodGet, resource, namespace).SetHeader("Accept", metadataJSON).Param("limit", "1")
	page, err := readPage(ctx, request, func(*Header) {})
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
	_, err = send(ctx, c.request(http.MethodPost, events, event.Server.Namespace).SetHeader("Content-Type", plainJSON).Body(body))
	return err
}
