package apiclient

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientmetrics "k8s.io/client-go/tools/metrics"
)

const patchQuery = "fieldManager=" + component + "&fieldValidation=Ignore"

// replyBuffers hold a reply until it is decoded.
var replyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Patch writes a GameServer and returns the result.
//
// Every allocation makes one, so it goes straight to client-go's HTTP client. A rest.Request
// would work out its URL five times over, for a twentieth of the allocation's CPU time.
func (c *Client) Patch(ctx context.Context, name Name, patch *Patch) (*GameServer, error) {
	if patch.Meta.Version == 0 {
		return nil, errUnconditional
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPatch, c.patchURL(name).String(), bytes.NewReader(patch.encode()))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Accept": {plainJSON}, "Content-Type": {string(types.MergePatchType)}, "User-Agent": {c.userAgent}}

	reply := replyBuffers.Get().(*bytes.Buffer)
	defer replyBuffers.Put(reply)
	reply.Reset()
	began := time.Now()
	code, err := c.roundTrip(request, reply)
	clientmetrics.RequestResult.Increment(ctx, code, http.MethodPatch, c.gameServers.Host)
	clientmetrics.RequestLatency.Observe(ctx, http.MethodPatch, c.patchTemplate, time.Since(began))
	if err != nil {
		return nil, err
	}
	return decodeServer(reply.Bytes())
}

// encode cannot fail, as no field can.
func (p *Patch) encode() []byte {
	if p.Remove == "" {
		body, _ := json.Marshal(p)
		return body
	}
	annotations := map[string]any{}
	for key, value := range p.Meta.Annotations {
		annotations[key] = value
	}
	annotations[p.Remove] = nil
	meta := struct {
		patchMeta
		Annotations map[string]any `json:"annotations"`
	}{p.Meta, annotations}
	body, _ := json.Marshal(struct {
		*Patch
		Meta any `json:"metadata"`
	}{p, meta})
	return body
}

// patchURL takes a name that the API server gave, which is a valid path segment.
func (c *Client) patchURL(name Name) *url.URL {
	address := c.gameServers
	address.Path += "/namespaces/" + name.Namespace + "/" + GameServers.plural + "/" + name.Name
	address.RawQuery = patchQuery
	return &address
}

// roundTrip sends a request once, and reads the reply. It also returns the status as client-go's metrics name it.
func (c *Client) roundTrip(request *http.Request, reply *bytes.Buffer) (code string, err error) {
	response, err := c.rest.Client.Do(request)
	if err != nil {
		return "<error>", err
	}
	defer response.Body.Close()
	code = strconv.Itoa(response.StatusCode)
	if _, err := reply.ReadFrom(response.Body); err != nil {
		return code, fmt.Errorf("reading the API server's reply: %w", err)
	}
	if response.StatusCode/100 != 2 {
		seconds, _ := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32) // none, or a date, asks for no pause
		failure := metav1.Status{Code: int32(response.StatusCode), Details: &metav1.StatusDetails{RetryAfterSeconds: int32(seconds)}}
		return code, newStatusError(failure, messageIn(reply.Bytes()))
	}
	return code, nil
}
