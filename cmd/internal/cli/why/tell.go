package why

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/allocationlog"
)

const timeLayout = "2006-01-02 15:04:05.000 UTC"

var apiNames = map[allocationlog.API]string{
	allocationlog.Billet: "Billet's API", allocationlog.Agones: "the Agones API", allocationlog.Kubernetes: "the Kubernetes API",
}

var outcomeWords = map[string]string{
	"ALLOCATED": "gave a server", "FULL": "had no matching server", "NOT_DONE": "gave no server", "UNKNOWN": "gave no clear answer",
}

// Tell puts the report into words, the earliest request first.
func (r Report) Tell(page *display.Page) {
	if r.Truncated {
		page.Linef("These are the latest %d. There are earlier ones.", MaxFound)
	}
	for i := range r.Allocations {
		page.Gap()
		if len(r.Allocations) > 1 {
			page.Linef("Request %d of %d", i+1, len(r.Allocations))
		}
		r.Allocations[i].tell(page)
	}
	if r.LinesDropped || len(r.Unread) > 0 {
		page.Gap()
		page.Linef("There may have been more requests:")
	}
	if r.LinesDropped {
		page.Linef("  an allocator dropped some lines, because its log was read too slowly")
	}
	for _, failure := range r.Unread {
		page.Linef("  %s", failure)
	}
}

func (f *Found) tell(page *display.Page) {
	page.Linef("At %s, %s asked for a server in namespace %s, through %s.", f.Started.UTC().Format(timeLayout),
		cmp.Or(f.Caller, "a caller with no name"), cmp.Or(f.Namespace, `""`), cmp.Or(apiNames[f.API], string(f.API)))
	f.tellResult(page)
	for _, passed := range f.PassedOver {
		page.Linef("Passed over %s: %s", passed.Cluster, passed.Reason)
	}
	tellOmitted(page, f.PassedOverOmitted, "more were passed over")
	for _, warning := range f.Warnings {
		page.Linef("Warning: %s", warning)
	}
	tellOmitted(page, f.WarningsOmitted, "more warnings were given")
	f.tellPlan(page)
	f.tellAttempts(page)
	page.Gap()
	if f.TraceID != "" {
		page.Linef("  Trace: %s", f.TraceID)
	}
	page.Linef("  Found in: %s", f.Source)
}

func (f *Found) tellResult(page *display.Page) {
	server := f.Server
	if f.Cluster != "" {
		server += " in " + f.Cluster
	}
	switch took := duration(f.DurationMS); {
	case f.Result != allocationlog.Served:
		page.Linef("It failed after %s with %s: %s", took, f.Result, f.Error)
		if f.MayHaveAllocated {
			page.Linef("A server may have been claimed even so.")
		}
	case f.Replayed:
		page.Linef("It got %s again after %s, because its key already held that server.", server, took)
	case f.Named:
		page.Linef("It got %s after %s, because it named that server.", server, took)
	case f.Joined:
		page.Linef("It joined the running match on %s after %s.", server, took)
	default:
		page.Linef("It got %s after %s%s.", server, took, f.because())
	}
}

func (f *Found) because() string {
	for _, p := range f.Plan {
		switch {
		case p.Cluster != f.Cluster || p.Place == 0:
		case len(f.Plan)+f.PlanOmitted == 1:
			return ", the only cluster that it could use"
		case p.Place == 1:
			return ", because that cluster was first in the plan"
		default:
			return fmt.Sprintf(". That cluster was number %d in the plan, and none before it gave a server", p.Place)
		}
	}
	return ""
}

func (f *Found) tellPlan(page *display.Page) {
	if len(f.Plan) == 0 {
		return
	}
	rows := [][]string{{"  PLAN", "CLUSTER", "WHY"}}
	for _, p := range f.Plan {
		place, name := "left out", cmp.Or(p.Cluster, "this one")
		if p.Place > 0 {
			place = strconv.Itoa(p.Place)
		}
		var also []string
		if p.Region != "" {
			also = append(also, "region "+p.Region)
		}
		if p.Policy != "" {
			also = append(also, "policy "+p.Policy)
		}
		if len(also) > 0 {
			name += " (" + strings.Join(also, ", ") + ")"
		}
		rows = append(rows, []string{"  " + place, name, p.Reason})
	}
	page.Gap()
	page.Table(rows)
	tellOmitted(page, f.PlanOmitted, "more policies were in the plan")
}

func (f *Found) tellAttempts(page *display.Page) {
	if len(f.Attempts) == 0 {
		return
	}
	rows := [][]string{{"  TRY", "CLUSTER", "TOOK", "WHAT HAPPENED"}}
	for i, a := range f.Attempts {
		happened := cmp.Or(outcomeWords[a.Outcome], a.Outcome)
		if a.Message != "" {
			happened += ": " + a.Message
		}
		rows = append(rows, []string{"  " + strconv.Itoa(f.AttemptsOmitted+i+1), a.Cluster, duration(a.TookMS), happened})
	}
	page.Gap()
	page.Table(rows)
	tellOmitted(page, f.AttemptsOmitted, "earlier tries were made")
}

func tellOmitted(page *display.Page, count int, what string) {
	if count > 0 {
		page.Linef("  (%d %s, which the line had no room for)", count, what)
	}
}

func duration(ms float64) string {
	d := time.Duration(ms * float64(time.Millisecond))
	if d >= time.Second {
		return d.Round(10 * time.Millisecond).String()
	}
	return strings.TrimSuffix(strconv.FormatFloat(ms, 'f', 1, 64), ".0") + "ms"
}
