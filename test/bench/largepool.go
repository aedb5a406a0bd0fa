package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
)

const largePoolSize = 50_000

// largePool measures a real allocator's memory.
func largePool(l *lab) {
	serving := l.startOnStandIn(largePoolSize, 0)
	l.each(largePoolSize/5, serving.asking(request(serving.namespace, false), true).Call)
	l.reportMemory(serving, "50,000 servers from a stand-in, after 10,000 allocations with keys", atMost(300))
}

// startOnStandIn runs an allocator with a large pool. Storing so many servers and Pods would take minutes,
// so a stand-in lists copies of the model and answers writes to them. The rest goes to the real API server.
func (l *lab) startOnStandIn(size int, writeTime time.Duration) *allocator {
	m, namespace := l.theModel(), l.newNamespace("large")
	server, pod := m.serverCopy(namespace, 0), m.podCopy(namespace, 0)
	server.ResourceVersion, server.UID, pod.ResourceVersion, pod.UID = "1", m.server.UID, "1", m.pod.UID
	pool := &standIn{server: encode(server), pod: encode(pod), size: size, writeTime: writeTime}
	pool.version.Store(1)

	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(l.cluster.Config.Host)))
	proxy.Transport, proxy.ErrorHandler = l.api.Transport,
		func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	mux := http.NewServeMux()
	mux.Handle("/", proxy)
	mux.HandleFunc("GET "+agonesAPI+"/namespaces/"+namespace+"/gameservers", pool.list)
	mux.HandleFunc("GET /api/v1/namespaces/"+namespace+"/pods", pool.list)
	mux.HandleFunc("PATCH "+agonesAPI+"/namespaces/"+namespace+"/gameservers/{name}", pool.patch)
	api := httptest.NewServer(mux)
	l.atEnd(api.Close)

	config := filepath.Join(l.dir.Path, namespace+".kubeconfig")
	check(kubeconfig.Write(config, &rest.Config{Host: api.URL}, namespace))
	return l.startAllocator("serving", namespace, "--kubeconfig="+config)
}

// standIn holds the first server and Pod, as JSON.
type standIn struct {
	server, pod []byte
	size        int
	writeTime   time.Duration
	version     atomic.Int64
}

func numbered(first []byte, number int) []byte {
	named := bytes.ReplaceAll(first, []byte(serverName(0)), []byte(serverName(number)))
	return bytes.ReplaceAll(named, []byte(strconv.Quote(nodeName(0))), []byte(strconv.Quote(nodeName(number))))
}

func (s *standIn) list(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("watch") {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return
	}
	first := s.server
	if path.Base(r.URL.Path) == "pods" {
		first = s.pod
	}
	out := bufio.NewWriterSize(w, 64<<10)
	defer out.Flush()
	fmt.Fprintf(out, `{"metadata":{"resourceVersion":"1"},"items":[%s`, first)
	for number := 1; number < s.size && r.URL.Query().Get("limit") != "1"; number++ {
		fmt.Fprintf(out, ",%s", numbered(first, number))
	}
	fmt.Fprint(out, "]}")
}

func (s *standIn) patch(w http.ResponseWriter, r *http.Request) {
	time.Sleep(s.writeTime)
	name := r.PathValue("name")
	number, _ := strconv.Atoi(name[len(name)-5:])
	patch, _ := io.ReadAll(r.Body) // a short one does not merge
	patch = bytes.Replace(patch, []byte(`"resourceVersion":"1"`), fmt.Appendf(nil, `"resourceVersion":"%d"`, s.version.Add(1)), 1)
	written, err := jsonpatch.MergePatch(numbered(s.server, number), patch)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_ = json.NewEncoder(w).Encode(json.RawMessage(written))
}
