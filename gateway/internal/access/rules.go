package access

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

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
	Peer     Verb = "peer"
)

var verbs = []Verb{Allocate, Lookup, Confirm, Release, Explain, Status, Peer}

// ErrRateLimited marks a call that is allowed, but not this often.
var ErrRateLimited = errors.New("rate limited")

// Rules is one version of the rules file. The nil Rules is having no file.
type Rules struct{ rules []*rule }

type rule struct {
	line       int
	identities *regexp.Regexp
	role       certs.Role
	namespaces *regexp.Regexp
	verbs      []Verb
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
	return fmt.Errorf("%w: %s may make %g calls a second, by the access rule on line %d; slow down and retry",
		ErrRateLimited, spelling.Quote(caller.Name), match.rate, match.line)
}

func (r *Rules) match(caller Caller, verb Verb, namespace string) (*rule, error) {
	if verb == Peer && caller.has(certs.Matchmaker) {
		return nil, fmt.Errorf("%s is a matchmaker, and only regions may use the peer service; call billet.v1 instead, or use a region's certificate", spelling.Quote(caller.Name))
	}
	if r == nil {
		return nil, nil
	}
	for _, rule := range r.rules {
		if slices.Contains(rule.verbs, verb) && (rule.role == "" || caller.has(rule.role)) &&
			rule.identities.MatchString(caller.Name) && (namespace == "" || rule.namespaces.MatchString(namespace)) {
			return rule, nil
		}
	}
	where := "any namespace"
	if namespace != "" {
		where = "namespace " + spelling.Quote(namespace)
	}
	return nil, fmt.Errorf("no access rule gives %s the verb %s in %s; add one to the allocator's --access-rules file", spelling.Quote(caller.Name), verb, where)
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
