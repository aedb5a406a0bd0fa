package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

// follow prints each event until interrupted. Once it has begun, it outlasts any outage, since that is when people watch.
func (v *matchesVerb) follow(cmd *cobra.Command, c *client.Client, r *billetv1.WatchMatchesRequest) error {
	ctx, giveUp := context.WithCancel(cmd.Context())
	defer giveUp()
	unanswered := time.AfterFunc(v.timeout, giveUp)
	defer unanswered.Stop()
	lost, begun := map[string]bool{}, false
	for event, err := range c.WatchMatches(ctx, r) {
		switch {
		case err == nil:
		case cmd.Context().Err() == nil:
			return err
		case len(lost) > 0 || !begun:
			return errUnwell
		default:
			return nil
		}
		switch event.GetType() {
		case billetv1.MatchEvent_CLUSTER_LOST:
			lost[event.GetCluster()] = true
		case billetv1.MatchEvent_CLUSTER_FOUND:
			delete(lost, event.GetCluster())
		}
		if !begun && !lost[""] {
			begun = unanswered.Stop()
		}
		if err := v.printEvent(cmd.OutOrStdout(), event); err != nil {
			return err
		}
	}
	return nil
}

func (v *matchesVerb) printEvent(out io.Writer, event *billetv1.MatchEvent) error {
	if v.format == display.YAML {
		if _, err := io.WriteString(out, "---\n"); err != nil {
			return err
		}
	}
	return v.format.Print(out, event, func(page *display.Page) {
		line := fmt.Sprintf("%s   %-13s   %s", time.Now().Format(time.TimeOnly), words(event.GetType()), v.describeEvent(event))
		page.Linef("%s", strings.TrimSpace(line))
	})
}

func (v *matchesVerb) describeEvent(event *billetv1.MatchEvent) string {
	match := event.GetMatch()
	name := strings.TrimPrefix(event.GetCluster()+"/"+match.GetServerName(), "/")
	switch event.GetType() {
	case billetv1.MatchEvent_SYNCED:
		return "the rest is news"
	case billetv1.MatchEvent_CLUSTER_LOST, billetv1.MatchEvent_CLUSTER_FOUND:
		return strings.TrimSuffix(cmp.Or(event.GetCluster(), "every cluster")+": "+event.GetMessage(), ": ")
	case billetv1.MatchEvent_ENDED:
		reason := "reason unknown"
		if event.GetEnd().GetReason() != billetv1.MatchEnd_REASON_UNSPECIFIED {
			reason = words(event.GetEnd().GetReason())
		}
		return strings.TrimSuffix(name+"   "+reason+": "+event.GetEnd().GetMessage(), ": ")
	}
	text := strings.TrimSpace(name + "   " + fullness(match))
	if v.showLabels {
		text += "   " + labels.Set(match.GetLabels()).String()
	}
	return text
}

// words spells an enum's value, such as NODE_LOST, as "node lost".
func words(value fmt.Stringer) string {
	return strings.ToLower(strings.ReplaceAll(value.String(), "_", " "))
}
