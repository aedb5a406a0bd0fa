package memapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// knownParameters are honoured, or change nothing that a client here can see.
var knownParameters = []string{
	"watch", "allowWatchBookmarks", "sendInitialEvents", "resourceVersion", "resourceVersionMatch", "timeoutSeconds", "timeout",
	"labelSelector", "fieldSelector", "limit", "continue", "fieldManager", "fieldValidation",
}

// Config is for clients of this server. It opens no socket, and has no rate limit.
func (s *Server) Config() *rest.Config {
	return &rest.Config{
		Host: "http://api.test", Transport: transport{s}, QPS: -1,
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON},
	}
}

// target is what a request's path names.
type target struct {
	Resource
	namespace, name string
	status          bool
}

type request struct {
	target
	method, accept, contentType string
	query                       url.Values
	body                        []byte
	// readyz asks only whether the server is ready, and has no target.
	readyz bool
}

type transport struct{ *Server }

func (t transport) RoundTrip(sent *http.Request) (*http.Response, error) {
	r, err := parse(sent)
	switch {
	case err != nil:
		return t.respond(sent, nil, err), nil
	case sent.Context().Err() != nil:
		return nil, sent.Context().Err()
	case r.method == http.MethodGet:
		return t.read(sent, r)
	}
	return t.write(sent, r)
}

func (t transport) read(sent *http.Request, r request) (*http.Response, error) {
	ctx, passage := sent.Context(), t.drawPassage(false)
	if err := cmp.Or(sleep(ctx, passage.there), t.awaitThaw(ctx)); err != nil {
		return nil, err
	}
	body, failure := t.serveRead(ctx, r)
	if err := sleep(ctx, passage.back); err != nil {
		return nil, err
	}
	return t.respond(sent, body, failure), nil
}

// write never takes a write back: once sent, it lands whatever becomes of its sender.
func (t transport) write(sent *http.Request, r request) (*http.Response, error) {
	passage, answered := t.drawPassage(true), make(chan *http.Response, 1)
	t.writes.Go(func() {
		time.Sleep(passage.there)
		_ = t.awaitThaw(context.Background()) // only a context that ends can fail it
		body, err := t.serveWrite(r)
		time.Sleep(passage.back)
		answered <- t.respond(sent, whole(body), err) //nolint:bodyclose // the client's to close, and it holds nothing
	})
	select {
	case response := <-answered:
		if passage.answerLost {
			return nil, errAnswerLost
		}
		return response, nil
	case <-sent.Context().Done():
		return nil, sent.Context().Err()
	}
}

func parse(sent *http.Request) (r request, err error) {
	r = request{method: sent.Method, query: sent.URL.Query()}
	r.accept, r.contentType = sent.Header.Get("Accept"), sent.Header.Get("Content-Type")
	if sent.Body != nil {
		defer sent.Body.Close()
		if r.body, err = io.ReadAll(sent.Body); err != nil {
			return r, err
		}
	}
	for parameter := range r.query {
		if !slices.Contains(knownParameters, parameter) {
			return r, fmt.Errorf("the parameter %s", parameter)
		}
	}
	if r.accept != "" && !strings.Contains(r.accept, runtime.ContentTypeJSON) {
		return r, fmt.Errorf("answers in %s", r.accept)
	}
	if r.readyz = sent.URL.Path == "/readyz"; r.readyz {
		return r, nil
	}
	r.target, err = parsePath(sent.URL.Path)
	return r, err
}

func parsePath(path string) (t target, err error) {
	parts := strings.Split(strings.TrimPrefix(path, "/"), "/")
	take := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	group := ""
	if take() == "apis" {
		group = take()
	}
	version, plural := take(), take()
	if plural == "namespaces" {
		t.namespace, plural = take(), take()
	}
	t.name = take()
	found := slices.IndexFunc(resources, func(r Resource) bool {
		return r.plural == plural && r.groupVersion.Group == group && r.groupVersion.Version == version
	})
	if found < 0 {
		return t, errors.New("this resource")
	}
	t.Resource = resources[found]
	subresource := take()
	if t.status = subresource == "status" && t.statusApart; subresource != "" && !t.status {
		return t, errors.New("this subresource")
	}
	return t, nil
}

func (s *Server) serveRead(ctx context.Context, r request) (io.ReadCloser, error) {
	if r.readyz {
		return whole([]byte("ok")), nil
	}
	if r.name != "" {
		body, err := s.Get(r.Resource, r.namespace, r.name)
		return whole(body), err
	}
	var options metav1.ListOptions
	optionsErr := metav1.Convert_url_Values_To_v1_ListOptions(&r.query, &options, nil)
	byLabel, labelsErr := labels.Parse(options.LabelSelector)
	byField, fieldsErr := fields.ParseSelector(options.FieldSelector)
	if err := errors.Join(optionsErr, labelsErr, fieldsErr); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	for _, required := range byField.Requirements() {
		if required.Field != "metadata.name" && required.Field != "metadata.namespace" {
			return nil, fmt.Errorf("selecting by %s", required.Field)
		}
	}
	if options.ResourceVersionMatch == metav1.ResourceVersionMatchExact {
		return nil, errors.New("lists at an exact version")
	}
	selected := selection{namespace: r.namespace, labels: byLabel, fields: byField, metadataOnly: strings.Contains(r.accept, metadataKind)}
	if options.Watch {
		return s.watch(ctx, r.Resource, selected, options)
	}
	body, err := s.list(r.Resource, selected, int(options.Limit), options.Continue)
	return whole(body), err
}

func (s *Server) serveWrite(r request) ([]byte, error) {
	switch {
	case r.method == http.MethodPost && r.contentType == runtime.ContentTypeJSON:
		return s.Create(r.Resource, r.namespace, r.body)
	case r.method == http.MethodPut && r.contentType == runtime.ContentTypeJSON && !r.status:
		return s.Update(r.Resource, r.namespace, r.name, r.body)
	case r.method == http.MethodDelete && r.name != "" && !bytes.Contains(r.body, []byte("preconditions")):
		return s.Delete(r.Resource, r.namespace, r.name)
	case r.method == http.MethodPatch && r.contentType == string(types.MergePatchType):
		return s.update(r.target, mergePatch(r.body))
	case r.method == http.MethodPatch && r.contentType == string(types.JSONPatchType):
		return s.update(r.target, jsonPatch(r.body))
	}
	return nil, fmt.Errorf("this write, in %s", r.contentType)
}

func jsonPatch(body []byte) edit {
	return func(old *object) (document, error) {
		patch, err := jsonpatch.DecodePatch(body)
		if err != nil {
			return nil, err
		}
		patched, err := patch.Apply(old.json)
		if err != nil {
			return nil, err
		}
		return decode(patched)
	}
}

func whole(body []byte) io.ReadCloser { return io.NopCloser(bytes.NewReader(body)) }

// respond takes any error but a Kubernetes status to name something that this server cannot do.
func (s *Server) respond(to *http.Request, body io.ReadCloser, err error) *http.Response {
	header := http.Header{"Content-Type": {runtime.ContentTypeJSON}}
	response := &http.Response{StatusCode: http.StatusOK, Request: to, Header: header, Body: body}
	if err == nil {
		if to.Method == http.MethodPost {
			response.StatusCode = http.StatusCreated
		}
		return response
	}
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		err = fmt.Errorf("%s %s: memapi does not support %w; add it, with a test against the real one", to.Method, to.URL, err)
		s.mu.Lock()
		s.unsupported = cmp.Or(s.unsupported, err)
		s.mu.Unlock()
		failure = apierrors.NewInternalError(err)
	}
	code, status := statusOf(failure)
	response.StatusCode, response.Body = code, whole(status)
	return response
}

func statusOf(failure *apierrors.StatusError) (code int, body []byte) {
	status := failure.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	body, _ = json.Marshal(status) // no field can fail to encode
	return int(status.Code), body
}
