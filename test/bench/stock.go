package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/bench"
)

const (
	agonesAPI  = "/apis/agones.dev/v1"
	plainJSON  = "application/json"
	mergePatch = "application/merge-patch+json"

	// readyAgain does what the SDK's Ready does, and clears managedFields as the controller does.
	readyAgain = `{"metadata":{"managedFields":[{}],"annotations":{"billet.dev/claim":null}},"status":{"state":"Ready"}}`

	minServers = 400
)

// stock is a namespace of Ready servers, each with a Pod on a Node.
type stock struct {
	*lab
	namespace string
	size      int

	mu    sync.Mutex
	taken []string
}

// theStock is the namespace that most groups share.
func (l *lab) theStock() *stock {
	if l.stock == nil {
		l.stock = l.newStock(l.servers)
	}
	l.stock.putBack() // what the last group left
	return l.stock
}

func (l *lab) newStock(size int) *stock {
	m := l.theModel()
	s := &stock{lab: l, namespace: l.newNamespace("games"), size: size}
	log.Printf("   making %d servers and their Pods", size)
	l.each(size, func(ctx context.Context, number int) error {
		server := m.serverCopy(s.namespace, number)
		return cmp.Or(l.cluster.Client.Create(ctx, m.podCopy(s.namespace, number)), l.cluster.Client.Create(ctx, server),
			s.makeReady(ctx, server.Name))
	})
	return s
}

func (s *stock) makeReady(ctx context.Context, name string) error {
	_, err := send(ctx, s.api, http.MethodPatch, s.serversURL(agonesAPI, s.namespace)+"/"+name, plainJSON, []byte(readyAgain))
	return err
}

// taking allocates, and notes the server for putBack.
func (s *stock) taking(target bench.Target) bench.Call {
	return func(ctx context.Context, number int) error {
		server, err := target.Allocate(ctx, number)
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.taken = append(s.taken, server.GetGameServerName())
		}
		return err
	}
}

// putBack makes the servers taken Ready again, and waits until these allocators know it.
func (s *stock) putBack(watching ...*allocator) {
	s.each(len(s.taken), func(ctx context.Context, number int) error { return s.makeReady(ctx, s.taken[number]) })
	s.taken = nil
	s.awaitKnown(watching...)
}

// putBackUnanswered is putBack after a load that left requests unanswered. Only the API server knows what those took.
func (s *stock) putBackUnanswered(a *allocator) {
	s.putBack()
	s.timeUntil("every server is Ready again", func() bool {
		var servers agonesv1.GameServerList
		check(s.cluster.Client.List(s.ctx, &servers, client.InNamespace(s.namespace)))
		for _, server := range servers.Items {
			if server.Status.State != agonesv1.StateReady {
				s.taken = append(s.taken, server.Name)
			}
		}
		s.putBack()
		return s.knownTo(a)
	})
}

// awaitKnown waits until these allocators offer exactly the servers not taken.
func (s *stock) awaitKnown(watching ...*allocator) {
	for _, a := range watching {
		s.timeUntil(a.name+" offers every server that is not taken", func() bool { return s.knownTo(a) })
	}
}

func (s *stock) knownTo(a *allocator) bool {
	return a.metric(fmt.Sprintf(`billet_pool_servers{namespace=%q,offered="true",state="Ready"`, s.namespace)) == float64(s.size-len(s.taken))
}

// request asks for one of the Fleet's servers.
func request(namespace string, multiCluster bool) *allocation.AllocationRequest {
	return &allocation.AllocationRequest{
		Namespace: namespace, MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: multiCluster},
		GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: fleetName}}},
	}
}

func (l *lab) serversURL(api, namespace string) string {
	return l.cluster.Config.Host + api + "/namespaces/" + namespace + "/gameservers"
}

func send(ctx context.Context, over *http.Client, method, url, accept string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Accept": {accept}, "Content-Type": {plainJSON}}
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", mergePatch)
	}
	response, err := over.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s: %s", method, url, reply)
	}
	return reply, err
}

func encode(object any) []byte { return must(json.Marshal(object)) }
