package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/internal/ending"
)

const (
	// confirmWithinAnnotation, on a server, gives its game a time in which to confirm each match with SDK Allocate.
	confirmWithinAnnotation = claim.Prefix + "confirm-within"
	minGameWindow           = time.Second
	maxGameWindow           = time.Hour
	// probeTimeout is how slow the API server may be and still count as taking the sidecars' writes.
	probeTimeout = 2 * time.Second
)

// parseGameWindow reads how long a game has to confirm, which is 0 if it need not.
func parseGameWindow(annotation string) (time.Duration, error) {
	if annotation == "" {
		return 0, nil
	}
	window, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(annotation)))
	if err != nil || window < minGameWindow || window > maxGameWindow {
		return 0, fmt.Errorf("annotation %s is %.40q and has no effect; give a duration from 1s to 1h with its unit, such as 2m",
			confirmWithinAnnotation, annotation)
	}
	return window, nil
}

// confirmWindow is how long a request's claim on this server may stay unconfirmed, or 0 for ever.
func (s *server) confirmWindow(request *peerv1.ClaimRequest) time.Duration {
	if within := request.GetConfirmWithin().AsDuration(); within > 0 {
		return within
	}
	window, _ := parseGameWindow(s.confirmWithin) // the reply warns of a bad one
	return window
}

func overdue(record claim.Record) bool {
	return !record.Sealed && !record.ConfirmBy.IsZero() && time.Now().After(record.ConfirmBy)
}

// expiry shuts down servers that were not confirmed in time. Every replica does so from the
// records alone, and whoever confirms races it by compare-and-swap.
type expiry struct {
	pool *Pool
	// graceEnds has the overdue servers whose games may still confirm.
	graceEnds map[apiclient.Name]time.Time
	// answered is when the API server last answered a probe.
	answered time.Time
}

func (e *expiry) shutDownOverdue(ctx context.Context) error {
	byCaller, byGame := e.pool.overdueServers()
	byGame, probeErr := e.pastGrace(ctx, byGame)
	const cause = "The match was not confirmed in time, "
	callerErr := e.shutDown(ctx, byCaller, cause+"as the matchmaker's confirmWithin asks")
	if callerErr != nil && !apiclient.Denied(callerErr) { // one server that cannot be written must not keep the rest
		return callerErr
	}
	gameErr := e.shutDown(ctx, byGame, cause+"by SDK Allocate or otherwise, as the annotation "+confirmWithinAnnotation+" asks")
	return cmp.Or(gameErr, probeErr, callerErr)
}

func (e *expiry) shutDown(ctx context.Context, servers []apiclient.Name, message string) error {
	return inParallel(len(servers), func(i int) error {
		_, err := e.pool.shutDown(ctx, servers[i], shutDown(writeExpire, ending.NotConfirmed, message, overdue))
		return err
	})
}

// pastGrace returns the servers that have stayed overdue for a while, with the API server answering throughout.
// A game has its players before its sidecar has written so, and after an outage that write must get in first.
func (e *expiry) pastGrace(ctx context.Context, servers []apiclient.Name) (due []apiclient.Name, err error) {
	earlier := e.graceEnds
	e.graceEnds = nil
	if len(servers) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := e.pool.api.Now(ctx, apiclient.GameServers, servers[0].Namespace); err != nil {
		return nil, err
	}
	if time.Since(e.answered) > probeTimeout { // this process was held up, perhaps by an outage that it did not see
		earlier = nil
	}
	e.answered = time.Now()
	e.graceEnds = map[apiclient.Name]time.Time{}
	for _, name := range servers {
		end, known := earlier[name]
		if !known {
			end = time.Now().Add(e.pool.limits.sidecarGrace)
		}
		e.graceEnds[name] = end
		if time.Now().After(end) {
			due = append(due, name)
		}
	}
	return due, nil
}

// overdueServers lists the servers whose time to be confirmed has passed, by who was to confirm.
// A game on a Node that is out of touch may have players and no way to say so, and is left alone.
func (p *Pool) overdueServers() (byCaller, byGame []apiclient.Name) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.namespaces {
		for name := range n.unconfirmed {
			switch s := n.servers[name]; {
			case !overdue(*s.record):
			case s.confirmWithin == "":
				byCaller = append(byCaller, n.nameOf(name))
			case n.usable[name] != nil:
				byGame = append(byGame, n.nameOf(name))
			}
		}
	}
	return byCaller, byGame
}
