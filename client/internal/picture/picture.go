// Package picture turns the streams of one watch, through any entry regions, into one story in which each match starts
// and ends once. It has no clock or I/O.
//
// A new stream's present may be behind the last one's, and does not say why a match is missing from it. So its events
// are held until a recap, asked for after it began, has said what ended meanwhile and what runs now.
package picture

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

const (
	// margin allows for news that was on its way when a stream broke, or before a cluster was said to be lost.
	margin = 30 * time.Second
	// askAgainAfter lies between the recaps of a cluster that fails to give one.
	askAgainAfter = time.Second
	longestRecap  = 24 * time.Hour
	maxHeld       = 500_000
)

type event = billetv1.MatchEvent

// Picture is what a watch's user has been told. Its methods return what to tell next.
type Picture struct {
	began, heard time.Time
	clusters     map[string]*cluster
	told         []*event
	// synced and blind are set once the user has been told SYNCED, and while all clusters are said to be lost.
	synced, blind bool

	// gap is when the last stream was last heard, until the new one's first recap.
	gap time.Time
	// opened means that the stream has said SYNCED, and asking that a recap is on its way.
	opened, asking bool
	held           int
}

// New returns the picture of a watch that begins now.
func New(now time.Time) *Picture {
	return &Picture{began: now, heard: now, clusters: map[string]*cluster{}}
}

func (p *Picture) cluster(name string) *cluster {
	c := p.clusters[name]
	if c == nil {
		c = &cluster{name: name, running: map[string]*billetv1.Match{}, behindSince: p.gap, tell: p.tell}
		p.clusters[name] = c
	}
	return c
}

func (p *Picture) tell(e *event) { p.told = append(p.told, e) }

func (p *Picture) take() (told []*event) {
	told, p.told = p.told, nil
	return told
}

// Connected reports whether a stream has given its present, and what was missed before it has been made up for.
func (p *Picture) Connected() bool { return p.opened && p.gap.IsZero() }

// Overflows reports whether too much is held. The stream is then to be given up.
func (p *Picture) Overflows() bool { return p.held > maxHeld }

// Break takes the end of a stream, or the failure to open one.
func (p *Picture) Break() {
	if p.gap.IsZero() && (p.synced || len(p.clusters) > 0) {
		p.gap = p.heard
	}
	for _, c := range p.clusters {
		c.behindSince = cmp.Or(c.behindSince, c.lostAt, p.gap)
		c.held, c.silent = nil, false
	}
	p.opened, p.asking, p.held = false, false, 0
}

// Blind says that all clusters are lost, unless that has been said.
func (p *Picture) Blind(why string) []*event {
	p.loseAll(why)
	return p.take()
}

func (p *Picture) loseAll(why string) {
	if !p.blind {
		p.blind = true
		p.tell(&event{Type: billetv1.MatchEvent_CLUSTER_LOST, Message: why})
	}
}

// Hear takes a stream's message.
func (p *Picture) Hear(events []*event, now time.Time) []*event {
	p.heard = now
	for _, e := range events {
		if e.GetType() == billetv1.MatchEvent_SYNCED {
			p.opened = true
			p.sync()
			continue
		}
		c := p.cluster(e.GetCluster())
		switch c.silent = e.GetType() == billetv1.MatchEvent_CLUSTER_LOST; {
		case c.silent:
			c.lose(e.GetMessage(), now)
		case c.behindSince.IsZero():
			c.apply(e)
		case e.GetType() != billetv1.MatchEvent_CLUSTER_FOUND: // its recap says so instead
			c.held = append(c.held, e)
			p.held++
		}
	}
	return p.take()
}

func (p *Picture) sync() {
	if !p.Connected() {
		return
	}
	if p.blind {
		p.tell(&event{Type: billetv1.MatchEvent_CLUSTER_FOUND})
	}
	if !p.synced {
		p.tell(&event{Type: billetv1.MatchEvent_SYNCED})
	}
	p.blind, p.synced = false, true
}

// Question is a recap to ask for.
type Question struct {
	// cluster is empty for all.
	cluster string
	window  time.Duration
}

// Request returns the watch's own request, made into that for the recap.
func (q Question) Request(watched *billetv1.WatchMatchesRequest) *billetv1.WatchMatchesRequest {
	request := proto.CloneOf(watched)
	request.Cluster, request.Recap = cmp.Or(q.cluster, watched.GetCluster()), durationpb.New(q.window)
	return request
}

// Ask returns the recap that is wanted now, if any. Its answer is due to CatchUp, unless the stream breaks first.
func (p *Picture) Ask(now time.Time) (q Question, wanted bool) {
	if !p.opened || p.asking {
		return q, false
	}
	since := p.gap
	for _, c := range p.clusters {
		switch c.askedTooSoon = c.silent; {
		case c.behindSince.IsZero():
		case !p.gap.IsZero():
			since = slices.MinFunc([]time.Time{since, c.behindSince}, time.Time.Compare)
		case !c.silent && now.Sub(c.failedAt) >= askAgainAfter:
			q.cluster, since = c.name, c.behindSince
		}
	}
	if since.IsZero() {
		return q, false
	}
	p.asking, q.window = true, max(min(now.Sub(since)+margin, now.Sub(p.began), longestRecap), time.Millisecond)
	return q, true
}

// CatchUp takes a recap. It ends each cluster's events with CLUSTER_FOUND, or has only its CLUSTER_LOST.
func (p *Picture) CatchUp(q Question, recap []*event, now time.Time) []*event {
	p.asking = false
	byCluster := map[string][]*event{}
	for _, e := range recap {
		if e.GetType() != billetv1.MatchEvent_SYNCED {
			byCluster[e.GetCluster()] = append(byCluster[e.GetCluster()], e)
			p.cluster(e.GetCluster())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.clusters)) {
		c, events := p.clusters[name], byCluster[name]
		switch {
		case c.behindSince.IsZero(), q.cluster != "" && q.cluster != name:
		case len(events) == 0:
			c.silent = true
			c.lose("this entry region has no policy for it, or may not show it", now)
		case events[len(events)-1].GetType() != billetv1.MatchEvent_CLUSTER_FOUND:
			c.failedAt = now
			c.lose(events[len(events)-1].GetMessage(), now)
		case c.askedTooSoon: // what ends before the stream finds it would be missed, so it is asked again then
		default:
			p.held -= len(c.held)
			c.catchUp(events, func() { p.loseAll("a match ended while the watch was reconnecting") })
		}
	}
	p.gap = time.Time{}
	p.sync()
	return p.take()
}
