package access

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/spelling"
)

// Verb is a kind of call.
type Verb string

// The verbs. Peer is the whole peer service.
const (
	Allocate Verb = "allocate"
	Lookup   Verb = "lookup"
	Confirm  Verb = "confirm"
	Release  Verb = "release"
	Explain  Verb = "explain"
	Status   Verb = "status"
	List     Verb = "list"
	Watch    Verb = "watch"
	Peer     Verb = "peer"
)

var verbs = []Verb{Allocate, Lookup, Confirm, Release, Explain, Status, List, Watch, Peer}

// ErrRateLimited marks a call that is allowed, but not this often.
var ErrRateLimited = errors.New("rate limited")

// RateError is ErrRateLimited, with the time until the caller's next call would be allowed.
type RateError struct{ RetryAfter time.Duration }

func (*RateError) Error() string { return ErrRateLimited.Error() }
func (*RateError) Unwrap() error { return ErrRateLimited }

// Rules is one version of the rules file. The nil Rules is having no file.
type Rules struct{ rules []*rule }

type rule struct {
	line       int
	identities *regexp.Regexp
	// firstIdentity helps people find the rule.
	firstIdentity string
	role          certs.Role
	namespaces    *regexp.Regexp
	verbs         []Verb
	// targets are where claims may land, beside the namespace that the call names. Nil is anywhere.
	targets Targets
	// everyNamespace is set if namespaces has a lone *.
	everyNamespace bool
	// makesRegions is set if the rule gives peer on purpose, and not just everything to everyone.
	makesRegions bool
	// rate is calls a second for each identity; 0 is no limit.
	rate  float64
	burst int

	mu       sync.Mutex
	limiters map[string]*rate.Limiter
}

// Permit says why the caller may not make this call, if so. An empty namespace stands for any.
func (r *Rules) Permit(caller Caller, verb Verb, namespace string) error {
	_, err := r.match(caller, verb, namespace)
	return err
}

// Admit is Permit, and also counts the call against the rate of the first rule that allows it.
func (r *Rules) Admit(caller Caller, verb Verb, namespace string) error {
	match, err := r.match(caller, verb, namespace)
	if match == nil || match.rate == 0 || match.limiter(caller.Name).Allow() {
		return err
	}
	seconds := min((1-match.limiter(caller.Name).Tokens())/match.rate, math.MaxInt32)
	limited := &RateError{RetryAfter: max(time.Duration(seconds*float64(time.Second)), time.Millisecond)}
	return fmt.Errorf("%w: %s may make %g calls a second, by the access rule on line %d; slow down and retry",
		limited, spelling.Quote(caller.Name), match.rate, match.line)
}

func (r *Rules) match(caller Caller, verb Verb, namespace string) (*rule, error) {
	if verb == Peer && caller.has(certs.Matchmaker) {
		return nil, fmt.Errorf("%s is a matchmaker, and only regions may use the peer service; "+
			"call billet.v1 instead, or use a region's certificate", spelling.Quote(caller.Name))
	}
	if r == nil {
		return nil, nil
	}
	for _, rule := range r.rules {
		if rule.allows(caller, verb, namespace) {
			return rule, nil
		}
	}
	where := "any namespace"
	if namespace != "" {
		where = "namespace " + spelling.Quote(namespace)
	}
	return nil, fmt.Errorf("no access rule gives %s the verb %s in %s; add one to the allocator's --access-rules file",
		spelling.Quote(caller.Name), verb, where)
}

func (r *rule) allows(caller Caller, verb Verb, namespace string) bool {
	return slices.Contains(r.verbs, verb) && (r.role == "" || caller.has(r.role)) &&
		r.identities.MatchString(caller.Name) && (namespace == "" || r.namespaces.MatchString(namespace))
}

// Targets says where a call's claims may land, by the first rule that allows it.
func (r *Rules) Targets(caller Caller, verb Verb, namespace string) Targets {
	match, err := r.match(caller, verb, namespace)
	switch {
	case err != nil: // the rules have changed since the call was let in
		return Targets{namespace}
	case match == nil || match.targets == nil:
		return nil
	}
	return append(Targets{namespace}, match.targets...)
}

// IsRegion reports whether a caller is known to be a region, by its certificate's OU or by a rule.
func (r *Rules) IsRegion(caller Caller, namespace string) bool {
	if caller.has(certs.Region) {
		return true
	}
	return r != nil && slices.ContainsFunc(r.rules, func(rule *rule) bool { return rule.makesRegions && rule.allows(caller, Peer, namespace) })
}

// RegionRule is the rule, in YAML, that would make a caller a region.
func RegionRule(caller Caller, namespace string) string {
	return fmt.Sprintf("{identities: [%q], namespaces: [%q], verbs: [%s]}", caller.Name, cmp.Or(namespace, "*"), Peer)
}

// Unconfined describes the rules that hold a caller to some namespaces, and yet let its claims land in any.
func (r *Rules) Unconfined() (described []string) {
	for _, rule := range r.rules {
		claims := slices.ContainsFunc(rule.verbs, func(verb Verb) bool { return verb == Allocate || verb == Release })
		if claims && !rule.everyNamespace && rule.targets == nil {
			described = append(described, fmt.Sprintf("on line %d, for %s,", rule.line, spelling.Quote(rule.firstIdentity)))
		}
	}
	return described
}

func (r *rule) limiter(name string) *rate.Limiter {
	// Some issuers put a new name in every certificate.
	const mostNames = 10_000
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.limiters[name] == nil {
		if r.limiters == nil || len(r.limiters) == mostNames {
			r.limiters = map[string]*rate.Limiter{}
		}
		r.limiters[name] = rate.NewLimiter(rate.Limit(r.rate), r.burst)
	}
	return r.limiters[name]
}
