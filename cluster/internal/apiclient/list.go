package apiclient

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

const (
	pageSize    = "500"
	pageTimeout = time.Minute
)

// object is a pointer to a type that embeds Header.
type object[T any] interface {
	*T
	header() *Header
}

type pageMeta struct {
	Version  Version `json:"resourceVersion,string"`
	Continue string  `json:"continue"`
}

// list visits every object as of one moment, and returns that moment's version and the objects' names.
func list[T any, P object[T]](ctx context.Context, c *Client, resource Resource, namespace, accept string, visit func(P)) (Listing, error) {
	listing := Listing{Namespace: namespace, names: map[Name]struct{}{}}
	for next := ""; ; {
		request := c.request(http.MethodGet, resource, namespace).SetHeader("Accept", accept).Param("limit", pageSize)
		if next != "" {
			request.Param("continue", next)
		}
		page, err := readPage(ctx, request, func(item P) {
			listing.names[item.header().Meta.Name] = struct{}{}
			visit(item)
		})
		if next != "" && AwaitRetry(ctx, err) { // to start again would ask more of a busy API server
			continue
		}
		if err != nil || page.Continue == "" {
			listing.version = page.Version
			return listing, err
		}
		next = page.Continue
	}
}

// Listing names the objects that existed at one moment.
type Listing struct {
	// Namespace is empty if all were listed.
	Namespace string
	version   Version
	names     map[Name]struct{}
}

// Gone reports whether an object of the listed namespace, last seen at some version, was deleted by that moment.
func (l Listing) Gone(name Name, seen Version) bool {
	_, listed := l.names[name]
	return !listed && seen <= l.version
}

func readPage[T any, P object[T]](ctx context.Context, request *rest.Request, visit func(P)) (pageMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	var page pageMeta
	body, err := stream(ctx, request)
	if err != nil {
		return page, err
	}
	defer body.Close()

	decoder := json.NewDecoder(body)
	_, err = decoder.Token()
	for err == nil && decoder.More() {
		var field json.Token
		if field, err = decoder.Token(); err != nil {
			break
		}
		switch field {
		case "metadata":
			err = decoder.Decode(&page)
		case "items":
			err = readItems(decoder, visit)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = decoder.Token() // without its closing brace the page was cut short
	}
	if err == nil && page.Version == 0 {
		err = errors.New("the reply is not a list")
	}
	_, _ = io.Copy(io.Discard, body) // lets the connection be used again
	return page, err
}

func readItems[T any, P object[T]](decoder *json.Decoder, visit func(P)) error {
	if start, err := decoder.Token(); err != nil || start == nil {
		return err
	}
	for decoder.More() {
		item := P(new(T))
		if err := item.header().tolerate(decoder.Decode(item)); err != nil {
			return err
		}
		visit(item)
	}
	_, err := decoder.Token()
	return err
}
