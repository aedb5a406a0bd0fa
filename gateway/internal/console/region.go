package console

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/billet-project/billet/internal/siblings"
	"github.com/billet-project/billet/internal/spelling"
	"github.com/billet-project/billet/internal/version"
)

// question is what one replica asks of another, which answers with a snapshot.
type question struct {
	Namespace string `json:"namespace"`
}

// replica is one whose traffic is counted, or else is missing.
type replica struct {
	Name    string           `json:"name"`
	Missing siblings.Silence `json:"missing,omitempty"`
}

func (c Console) answerSibling(asked []byte) []byte {
	var q question
	if json.Unmarshal(asked, &q) != nil {
		return nil
	}
	answer, _ := json.Marshal(c.Traffic.snapshot(q.Namespace, time.Now())) // the asker counts an empty answer as missing
	return answer
}

// gather adds up the traffic of the region's replicas, and lists them all. This one comes first.
func (c Console) gather(ctx context.Context, namespace string) (*snapshot, []replica) {
	// This replica reads its own first, as the others do, so that waiting for a silent one does not shift their steps apart.
	region := c.Traffic.snapshot(namespace, time.Now())
	self, _ := os.Hostname() // the page does without
	var answers []siblings.Answer
	if c.Siblings != nil {
		asked, _ := json.Marshal(question{spelling.Clip(namespace)}) // any text can be encoded
		self, answers = c.Siblings.AskSiblings(ctx, siblings.Traffic, asked)
	}
	region.sign(self)
	replicas := []replica{{Name: self}}
	for _, answer := range answers {
		var theirs snapshot
		if answer.Silence == "" && json.Unmarshal(answer.Body, &theirs) != nil {
			answer.Silence = "unreadable"
		}
		if answer.Silence == "" {
			theirs.sign(answer.Replica)
			region.add(&theirs)
		}
		replicas = append(replicas, replica{answer.Replica, answer.Silence})
	}
	return region, replicas
}

// busiestFirst lists the namespaces to offer. Among equals, those that the allocator was given come first, in their order.
func (c Console) busiestFirst(region *snapshot) []string {
	names := slices.Clone(c.Namespaces)
	if len(names) == 0 {
		others := slices.DeleteFunc(slices.Sorted(maps.Keys(region.Namespaces)), func(name string) bool { return name == "default" })
		names = append([]string{"default"}, others...)
	}
	requests := func(name string) (sum int) {
		for _, count := range region.Namespaces[name] {
			sum += count
		}
		return sum
	}
	slices.SortStableFunc(names, func(a, b string) int { return requests(b) - requests(a) })
	return names
}

// serveStart names the namespace to open: the busiest that has a policy or a Fleet, so that a misspelt one never is.
func (c Console) serveStart(w http.ResponseWriter, r *http.Request) {
	region, _ := c.gather(r.Context(), "")
	names := c.busiestFirst(region)
	if i := slices.IndexFunc(names, func(name string) bool { return c.InUse(r.Context(), name) }); i >= 0 {
		writeJSON(w, question{names[i]})
	} else {
		writeJSON(w, question{c.busiestFirst(new(snapshot))[0]})
	}
}

func (c Console) serveTraffic(w http.ResponseWriter, r *http.Request) {
	region, replicas := c.gather(r.Context(), r.URL.Query().Get("namespace"))
	writeJSON(w, struct {
		Report
		Replica     string                  `json:"replica"` // the one that answers
		Replicas    []replica               `json:"replicas"`
		Version     string                  `json:"version"`
		Namespaces  []string                `json:"namespaces"`
		ByNamespace map[string]counts[Kind] `json:"byNamespace"`
	}{region.report(), replicas[0].Name, replicas, version.String(), c.busiestFirst(region), region.Namespaces})
}
