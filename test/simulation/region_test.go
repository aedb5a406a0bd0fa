package simulation

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/test/internal/memapi"
	"github.com/billet-project/billet/test/internal/promises"
)

const (
	gameNamespace   = "games"
	ownNamespace    = "billet"
	replicasService = "billet-replicas"
)

// region is one cluster.
type region struct {
	api      *memapi.Server
	fleets   *fleets
	identity *certs.Source
	replicas []*replica
	// turn deals connections to the replicas.
	turn atomic.Uint32
}

func hostOf(region string) string     { return region + ".test" }
func endpointOf(region string) string { return hostOf(region) + ":443" }

func (w *world) addRegion(name string, authority *certs.Authority) {
	r := &region{api: memapi.New(w.draws.Uint64()), identity: certs.NewSource(name, w.log)}
	w.regions[name] = r
	r.fleets = newFleets(r.api, w.buffer, rand.New(rand.NewPCG(w.draws.Uint64(), 0)))
	bundle := must(authority.Issue(certs.Request{Name: name, Role: certs.Region, Hosts: []string{hostOf(name)}}))
	must(0, r.identity.Set(bundle.CertPEM, bundle.KeyPEM, authority.CertPEM()))
	w.network.Balance(endpointOf(name), r.pickReplica)

	for _, to := range regionNames {
		policy := multiclusterv1.GameServerAllocationPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: to},
			Spec: multiclusterv1.PolicySpec{Weight: 100, ConnectionInfo: multiclusterv1.ConnectionInfo{
				ClusterName: to, Namespace: gameNamespace, AllocationEndpoints: []string{endpointOf(to)},
			}},
		}
		if w.localFirst && to != name {
			policy.Spec.Priority = 1
		}
		must(r.api.Create(memapi.Policies, gameNamespace, toJSON(policy)))
	}
	must(r.api.Create(memapi.EndpointSlices, ownNamespace, toJSON(discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: replicasService, Labels: map[string]string{discoveryv1.LabelServiceName: replicasService}},
	})))
	for index := range w.replicas {
		one := &replica{Replica: promises.Replica{Region: name, Index: index}}
		r.replicas = append(r.replicas, one)
		w.network.Balance(one.endpoint(), func() (string, bool) { return one.process.Load().address(gatewayPort), true })
	}
}

// endpoint leads to the replica, ready or not, whatever its address is now.
func (r *replica) endpoint() string { return fmt.Sprintf("%d.%s", r.Index, endpointOf(r.Region)) }

// pickReplica is the load balancer. Until the next probe, it sends connections to a replica that has died or frozen.
func (r *region) pickReplica() (address string, ok bool) {
	first := int(r.turn.Add(1))
	for i := range r.replicas {
		if p := r.replicas[(first+i)%len(r.replicas)].process.Load(); p != nil && p.serving.Load() {
			return p.address(gatewayPort), true
		}
	}
	return "", false
}

func (r *region) probe() {
	for _, one := range r.replicas {
		p := one.process.Load()
		p.serving.Store(p.ready() == nil)
	}
}

// publishReplicas lists their addresses, as Kubernetes does for the Service through which they find each other.
func (r *region) publishReplicas() {
	var endpoints []discoveryv1.Endpoint
	for _, one := range r.replicas {
		endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{one.process.Load().IP.String()}})
	}
	patch := toJSON(map[string][]discoveryv1.Endpoint{"endpoints": endpoints})
	must(r.api.Patch(memapi.EndpointSlices, ownNamespace, replicasService, patch))
}
