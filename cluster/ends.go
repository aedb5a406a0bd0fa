package cluster

import (
	"context"
	"fmt"
	"hash/fnv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/ledger"
	"github.com/billet-project/billet/internal/ending"
	"github.com/billet-project/billet/internal/liveness"
)

// controllerPatience is how long a controller gets to write that a game has ended, before the pool reads its Pod itself.
const controllerPatience = 150 * time.Millisecond

// noteMatch brings the ledger into line with a server.
func (n *namespace) noteMatch(s *server) {
	matches := n.pool.ledgerOf(n.name)
	running := matches.Running(s.name)
	_, rewound := n.rewound[s.name]
	switch status := s.status(); {
	case s.uid == "": // it has vanished, and the watch has yet to tell how
	case status.State == agonesv1.StateAllocated && !s.deleting:
		if m := s.match(); rewound && running != nil && !followsRestore(running, m) {
			matches.Continue(m)
		} else {
			matches.Put(m, time.Now())
		}
		delete(n.rewound, s.name)
		n.suspectIfUnwell(s.name)
	case running == nil && !matches.IsOver(s.name), status.State == "":
	case running != nil && running.Lineage.GetUid() != string(s.uid):
		n.endMatch(s.name, billetv1.MatchEnd_REASON_UNSPECIFIED, goneUnseen)
	case status.State == agonesv1.StateAllocated:
		n.endMatch(s.name, billetv1.MatchEnd_DELETED, wasDeleted)
	case rewound && !status.State.Final(): // its sidecar may yet write that the match goes on
	default:
		reason, message := ending.OfMatch(&status)
		n.endMatch(s.name, reason, message)
	}
}

const (
	wasDeleted = "its GameServer was deleted"
	goneUnseen = "its GameServer went while the allocator could not follow the API server"
)

// followsRestore reports whether a server that went back in time has since been claimed anew.
func followsRestore(lost, now *ledger.Match) bool {
	return now.Lineage.GetClaim() != 0 && now.Lineage.GetAllocatedAt() > lost.Lineage.GetAllocatedAt()
}

func (n *namespace) endMatch(name string, reason billetv1.MatchEnd_Reason, message string) {
	n.pool.ledgerOf(n.name).End(name, reason, message, time.Now())
	delete(n.suspects, name)
	delete(n.rewound, name)
}

func (s *server) status() agonesv1.GameServerStatus {
	status := agonesv1.GameServerStatus{State: s.state}
	if s.cause != nil {
		status.Reason, status.Message = s.cause.Reason, s.cause.Message
	}
	return status
}

// match describes an Allocated server. A match starts when its claim was sent, since that time alone survives joins.
func (s *server) match() *ledger.Match {
	m := &ledger.Match{
		Server: s.candidate, Entries: s.entries(), Started: time.Unix(0, s.lastAllocated),
		Lineage: &peerv1.Lineage{Uid: string(s.uid), AllocatedAt: s.lastAllocated, HasRecord: s.hasRecord, ValidRecord: s.record != nil},
	}
	if s.candidate == nil { // it is malformed
		m.Server = &index.Server{Name: s.name, Allocated: true}
	}
	if s.lastAllocated == 0 {
		m.Started = time.Now()
	}
	if len(m.Entries) > 0 && !m.Entries[0].Joined {
		hash := fnv.New64a() // the attempt itself would let a watcher take it back
		_, _ = hash.Write(m.Entries[0].Attempt[:])
		if m.Lineage.Claim = hash.Sum64() | 1; m.Entries[0].SentAt > 0 {
			m.Started = time.UnixMilli(m.Entries[0].SentAt)
		}
	}
	return m
}

// isUnwell reports whether a server has a match, and no Pod that is known to be well. Its Node does not count.
func (n *namespace) isUnwell(name string) bool {
	s := n.servers[name]
	if s == nil || s.state != agonesv1.StateAllocated || s.development {
		return false
	}
	pod, hasPod := n.livePods[name]
	return (!hasPod || !pod.game.Offered(s.readyContainer)) && n.pool.ledgerOf(n.name).Running(name) != nil
}

func (n *namespace) suspectIfUnwell(name string) {
	if _, known := n.suspects[name]; !known && n.isUnwell(name) {
		n.suspects[name] = time.Now().Add(controllerPatience)
	}
}

// settleMatches ends the matches whose servers do not say that they are over.
func (p *Pool) settleMatches(ctx context.Context) error {
	suspects := p.takeSuspects(time.Now())
	return inParallel(len(suspects), func(i int) error {
		err := p.examine(ctx, suspects[i])
		if err != nil {
			p.sweep(apiclient.Listing{Namespace: suspects[i].Namespace}, func(n *namespace) { n.suspectIfUnwell(suspects[i].Name) })
		}
		return err
	})
}

func (p *Pool) takeSuspects(now time.Time) (due []apiclient.Name) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.namespaces {
		for name, at := range n.suspects {
			if now.Before(at) {
				continue
			}
			if delete(n.suspects, name); n.isUnwell(name) {
				due = append(due, n.nameOf(name))
			}
		}
		for name, until := range n.rewound {
			if now.After(until) {
				n.endMatch(name, billetv1.MatchEnd_REASON_UNSPECIFIED, errAllocationLost.Error()+", and its game did not claim it back")
			}
		}
	}
	for name, matches := range p.ledgers {
		if !matches.Prune(now) {
			delete(p.ledgers, name)
		}
	}
	return due
}

// examine judges a match by its Pod as the controller would. It reads both live: the two watches may be at different points,
// and a Pod may have gone because its server has ended for another reason.
func (p *Pool) examine(ctx context.Context, name apiclient.Name) error {
	before := p.lookUp(name)
	if before == nil {
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, p.limits.callTimeout)
	defer cancel()
	pod, err := p.api.Pod(reading, name)
	if err != nil {
		return fmt.Errorf("reading Pod %s: %w", name.Name, err)
	}
	status, over := judgePod(pod, before)
	if !over {
		return nil
	}
	_, latest, err := p.read(ctx, name, before)
	if err != nil {
		return fmt.Errorf("reading GameServer %s: %w", name.Name, err)
	}
	p.sweep(apiclient.Listing{Namespace: name.Namespace}, func(n *namespace) {
		n.learnSince(before, latest)
		if s := n.servers[name.Name]; s != nil && s.uid == before.uid {
			reason, message := ending.OfMatch(&status)
			p.ledgerOf(n.name).EndGame(name.Name, reason, message, time.Now())
		}
	})
	return nil
}

// judgePod returns the status that a controller would give an Allocated server, if its game is over. The Pod may be nil.
func judgePod(pod *corev1.Pod, s *server) (status agonesv1.GameServerStatus, over bool) {
	state, cause := agonesv1.StateUnhealthy, ending.PodMissing
	if pod != nil && !belongsToAnother(pod, s) {
		game := ending.GameOf(pod, "", liveness.Server{CalledReady: true, ReadyContainer: s.readyContainer})
		if game.Condition != liveness.Over {
			return status, false
		}
		if state, cause = ending.OfPod(pod, game); state == agonesv1.StateShutdown && ending.AwaitsPhase(pod) {
			return status, false
		}
	}
	return agonesv1.GameServerStatus{State: state, Reason: cause.Reason, Message: cause.Message}, true
}

func belongsToAnother(pod *corev1.Pod, s *server) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.UID != s.uid
}

// isOver reports whether a server's game has ended, and no controller has written so.
func (p *Pool) isOver(name apiclient.Name) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ledgerOf(name.Namespace).IsOver(name.Name)
}
