package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/fullschema"
)

const (
	metadataOnly = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	// The marks are replaced in a prepared body, so that the floor encodes nothing.
	versionMark, timeMark = "@version@", "@time@"
	claimPatch            = `{"metadata":{"resourceVersion":"@version@","annotations":{"agones.dev/last-allocated":"@time@"}},` +
		`"status":{"state":"Allocated"}}`
)

// A way is one way to make a conditional write.
type way struct {
	name, method, accept string
	client               *http.Client
}

// writer makes bare conditional writes, in a namespace that no allocator watches.
type writer struct {
	way
	// idle holds the servers that no write is using.
	idle chan *bareServer
}

type bareServer struct{ url, whole, version string }

// newWriter copies the model into an API group, with or without the managedFields that its creation leaves.
func (l *lab) newWriter(api string, keepManagedFields bool) *writer {
	m, namespace := l.theModel(), l.newNamespace("floor")
	w := &writer{idle: make(chan *bareServer, 2*crowd)}
	l.each(cap(w.idle), func(ctx context.Context, number int) error {
		server, url := m.serverCopy(namespace, number), l.serversURL(api, namespace)
		server.APIVersion = strings.TrimPrefix(api, "/apis/")
		stored, err := send(ctx, l.api, http.MethodPost, url, plainJSON, encode(server))
		if url += "/" + server.Name; err == nil && !keepManagedFields {
			stored, err = send(ctx, l.api, http.MethodPatch, url, plainJSON, []byte(readyAgain))
		}
		if err = cmp.Or(err, yaml.Unmarshal(stored, server)); err != nil {
			return err
		}
		bare := &bareServer{url: url + "?fieldValidation=Ignore", version: server.ResourceVersion}
		server.ResourceVersion, server.Annotations[agonesv1.LastAllocatedAnnotation] = versionMark, timeMark
		server.Status.State = agonesv1.StateAllocated
		bare.whole = string(encode(server))
		w.idle <- bare
		return nil
	})
	return w
}

func (w *writer) write(ctx context.Context, _ int) error {
	server := <-w.idle
	defer func() { w.idle <- server }()
	body := claimPatch
	if w.method == http.MethodPut {
		body = server.whole
	}
	body = strings.Replace(strings.Replace(body, versionMark, server.version, 1), timeMark, time.Now().Format(time.RFC3339Nano), 1)
	reply, err := send(ctx, w.client, w.method, server.url, w.accept, []byte(body))
	if err != nil {
		return err
	}
	version := versionIn(reply)
	if version == "" || version == server.version {
		return fmt.Errorf("the write stored nothing: %s", reply)
	}
	server.version = version
	return nil
}

// versionIn finds an object's resourceVersion without the cost of decoding it.
func versionIn(object []byte) string {
	_, version, _ := bytes.Cut(object, []byte(`"resourceVersion":"`))
	version, _, _ = bytes.Cut(version, []byte(`"`))
	return string(version)
}

// theFloor tries every way to write that we know, and keeps the fastest.
func (l *lab) theFloor() *writer {
	if l.floor != nil {
		return l.floor
	}
	w := l.newWriter(agonesAPI, false)
	ways := l.ways()
	for _, w.way = range ways {
		l.each(2*crowd, w.write) // opens the connections
	}
	runs := make([]runs, len(ways))
	for range l.repeats {
		for i := range ways {
			w.way = ways[i]
			runs[i].add(l.rush(l.batch()/4, w.write))
		}
	}
	fastest := 0
	for i, r := range runs {
		l.report.addCells(floors, ways[i].name, r.rates.In("/s"), r.apiServer.In("ms"))
		if r.rates.Median() > runs[fastest].rates.Median() {
			fastest = i
		}
	}
	w.way, l.floor = ways[fastest], w
	l.report.addCells(floors, "The floor in this run: "+w.name, "", "")
	return w
}

func (l *lab) ways() (ways []way) {
	transport := &http.Transport{TLSClientConfig: must(rest.TLSConfigFor(l.cluster.Config)), MaxIdleConnsPerHost: crowd}
	http1 := &http.Client{Transport: must(rest.HTTPWrappersForConfig(l.cluster.Config, transport))}
	for _, method := range []string{http.MethodPatch, http.MethodPut} {
		ways = append(ways,
			way{method + ", HTTP/2", method, plainJSON, l.api},
			way{method + ", HTTP/1.1", method, plainJSON, http1},
			way{method + ", HTTP/1.1, only metadata in the reply", method, metadataOnly, http1})
	}
	return ways
}

// schema compares our CRD with a copy that has the whole Pod schema. The copy has an API group
// of its own, so that both can be written in turn.
func schema(l *lab) {
	const group = "whole.billet.dev"
	ours := l.theFloor()
	var crd apiextensionsv1.CustomResourceDefinition
	check(yaml.Unmarshal(must(fullschema.GameServerCRD()), &crd))
	crd.Name, crd.Spec.Group = "gameservers."+group, group
	check(l.cluster.Apply(l.ctx, encode(crd)))
	kept, cleared := l.newWriter("/apis/"+group+"/v1", true), l.newWriter("/apis/"+group+"/v1", false)
	kept.way, cleared.way = ours.way, ours.way

	var ourRuns, keptRuns, clearedRuns runs
	for range l.repeats {
		keptRuns.add(l.rush(l.batch(), kept.write))
		ourRuns.add(l.rush(l.batch(), ours.write))
		clearedRuns.add(l.rush(l.batch(), cleared.write))
	}
	l.report.add(allocating, row{"Bare writes, our CRD against the whole Pod schema with `managedFields`, as in Agones", "/s", ourRuns.rates,
		keptRuns.rates, atLeast(1.6)})
	l.report.add(allocating, row{"The same, with `managedFields` cleared on both", "/s", ourRuns.rates, clearedRuns.rates, target{}})
}
