package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

// Describe writes the report for people.
func (r Report) Describe(page *display.Page) {
	page.Linef("Fleet %s/%s, seen from %s", r.Namespace, r.Fleet, r.Source)
	page.Gap()
	hasWaves := slices.ContainsFunc(r.Clusters, func(c Cluster) bool { return c.Wave > 0 })
	rows := [][]string{{"CLUSTER", "WAVE", "RELEASE", "PHASE", "STEP", "SHARE", "PASSED", "FAILED", "REASON"}}
	for _, c := range r.Clusters {
		wave, passed, failed := "last", "", ""
		if c.Wave > 0 {
			wave = strconv.Itoa(c.Wave)
		} else if !hasWaves || !c.takesPart() {
			wave = ""
		}
		if c.Phase != "" {
			passed, failed = passedOf(c.Progress), strconv.FormatInt(c.Failed, 10)
		}
		reason := cmp.Or(string(c.Silence), c.Reason)
		rows = append(rows, []string{c.title(), wave, c.Release, string(c.Phase), stepOf(c.Progress), c.Share, passed, failed, reason})
	}
	page.Table(rows)
	page.Gap()
	for _, c := range r.Clusters {
		switch {
		case !c.takesPart():
			page.Linef("%s is not waited for: %s", c.title(), cmp.Or(c.Message, string(c.Silence)))
		case c.Reason != string(rolloutv1.Complete) && c.Message != "" && !strings.HasSuffix(r.Message, c.Message):
			page.Linef("%s: %s", c.title(), c.Message)
		}
	}
	page.Linef("%s", r.Message)
}

// Changes has a line for each cluster that differs from an earlier report, and for a new verdict.
func (r Report) Changes(before Report) (lines []string) {
	for _, c := range r.Clusters {
		if !slices.ContainsFunc(before.Clusters, func(b Cluster) bool { return b.steady() == c.steady() }) {
			lines = append(lines, c.title()+": "+c.line())
		}
	}
	if r.Message != before.Message {
		lines = append(lines, r.Message)
	}
	return lines
}

// steady leaves out the message, whose wording may differ on every look.
func (c Cluster) steady() Cluster {
	c.Message = ""
	return c
}

func (c Cluster) line() string {
	if c.Silence != "" {
		return strings.TrimSuffix(string(c.Silence)+": "+c.Message, ": ")
	}
	return Summary(c.Progress)
}

// Summary is one cluster's progress in a line.
func Summary(p rolloutv1.Progress) string {
	if p.Phase == "" {
		return cmp.Or(p.Message, "its controller has yet to report")
	}
	parts := []string{p.Release + " " + string(p.Phase)}
	if step := stepOf(p); step != "" {
		parts = append(parts, "step "+step)
	}
	parts = append(parts, "share "+p.Share, passedOf(p)+" passed", fmt.Sprint(p.Failed, " failed"))
	return strings.TrimSuffix(strings.Join(parts, ", ")+": "+p.Message, ": ")
}

func stepOf(p rolloutv1.Progress) string {
	if p.Step == 0 || p.Step > p.Steps || p.Phase == rolloutv1.Complete {
		return ""
	}
	return fmt.Sprintf("%d/%d", p.Step, p.Steps)
}

func passedOf(p rolloutv1.Progress) string {
	if p.Needed > 0 && (p.Phase == rolloutv1.Canary || p.Phase == rolloutv1.Paused) {
		return fmt.Sprintf("%d/%d", p.Passed, p.Needed)
	}
	return strconv.FormatInt(p.Passed, 10)
}
