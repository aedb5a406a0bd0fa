package promises

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Promise is what a Finding breaks.
type Promise string

// The promises of docs/guarantees.md.
const (
	OneMatchEach     Promise = "no Ready server goes to two matches"
	NoMatchEnded     Promise = "no server that a caller was told of is shut down"
	OneServerPerKey  Promise = "a key gives one server"
	NothingStranded  Promise = "no server stays Allocated with nobody told"
	EndsAreSeen      Promise = "a watcher sees each match end as it did, or its region lost"
	NotBeforeTheWord Promise = "no acknowledging caller is answered before its game's word"
)

// Finding is a broken promise, with the history that shows it.
type Finding struct {
	Promise  Promise
	Evidence string
}

func (f Finding) String() string { return fmt.Sprintf("broken: %s: %s", f.Promise, f.Evidence) }

// Limit is a case in which docs/guarantees.md says that a promise ends.
type Limit string

const (
	limitPartition          Limit = "a partition kept the news from the entry region"
	limitUnplannedPartition Limit = "a partition that was not inflicted, but that the entry region reported"
	limitBeforeNews         Limit = "the key reached an entry region before the news did"
	limitTwoOwners          Limit = "two replicas both owned the namespace"

	limitReplyLost      Limit = "the reply was sent and lost on its way to the caller"
	limitOwnerReplyLost Limit = "the replica that the caller asked got no reply from the owner"
	limitSenderDied     Limit = "the allocator died before it stored the take-back"
	limitSealedByRetry  Limit = "a retry sealed the server, and its reply was lost too"
	limitConfirmLost    Limit = "the caller never learnt the answer to its Confirm"
	limitSealedByJoin   Limit = "a join sealed the server, and its reply was lost"
)

// Report is what one run or several found. The zero Report is empty.
type Report struct {
	// Allocations counts the matches and joins that were given a server. Replays do not count.
	Allocations int
	Faults      map[Trouble]int
	// SplitKeys and Stranded count the keys that gave two servers, and the servers left Allocated with
	// nobody told, by the limit that allows each. Any that no limit allows is in Findings instead.
	SplitKeys, Stranded map[Limit]int
	// Counts show what else happened, and so what the run put to the test.
	Counts   map[string]int
	Findings []Finding
}

// Add includes another run.
func (r *Report) Add(other Report) {
	r.Allocations += other.Allocations
	addAll(&r.Faults, other.Faults)
	addAll(&r.SplitKeys, other.SplitKeys)
	addAll(&r.Stranded, other.Stranded)
	addAll(&r.Counts, other.Counts)
	r.Findings = append(r.Findings, other.Findings...)
}

// Broken returns the findings against one promise.
func (r Report) Broken(promise Promise) []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Promise != promise })
}

// String gives every figure, and leaves out the findings' evidence.
func (r Report) String() string {
	broken := map[Promise]int{OneMatchEach: 0, NoMatchEnded: 0, OneServerPerKey: 0, NothingStranded: 0, EndsAreSeen: 0, NotBeforeTheWord: 0}
	for _, finding := range r.Findings {
		broken[finding.Promise]++
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%8d allocations\n", r.Allocations)
	tabulate(&text, "faults", r.Faults)
	tabulate(&text, "broken promises", broken)
	tabulate(&text, "keys split within the stated limits", r.SplitKeys)
	tabulate(&text, "servers stranded within the stated limits", r.Stranded)
	for _, name := range slices.Sorted(maps.Keys(r.Counts)) {
		fmt.Fprintf(&text, "%8d %s\n", r.Counts[name], name)
	}
	return text.String()
}

func (r *Report) find(promise Promise, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{promise, fmt.Sprintf(format, args...)})
}

func (r *Report) count(name string) { add(&r.Counts, name, 1) }

func tabulate[Name ~string](text *strings.Builder, heading string, counts map[Name]int) {
	fmt.Fprintf(text, "%8d %s\n", total(counts), heading)
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(text, "%16d %s\n", counts[name], name)
	}
}

func total[Name comparable](counts map[Name]int) (sum int) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

func add[Name comparable](counts *map[Name]int, name Name, n int) {
	if *counts == nil {
		*counts = map[Name]int{}
	}
	(*counts)[name] += n
}

func addAll[Name comparable](counts *map[Name]int, more map[Name]int) {
	for name, n := range more {
		add(counts, name, n)
	}
}
