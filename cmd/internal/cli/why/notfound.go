package why

import (
	"errors"
	"fmt"
	"strings"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/spelling"
)

// ErrNotFound means that the logs were read, and no line matched.
var ErrNotFound = errors.New("found no allocation")

// NotFound says why a search may have found nothing, the surest reason first.
func (s *Search) NotFound() error {
	return fmt.Errorf("%w of %s in %s.\n%s", ErrNotFound, s.subject(), display.Count(s.clues.logs, "log"), strings.Join(s.reasons(), "\n"))
}

func (q Query) subject() string {
	var parts []string
	for _, part := range [][2]string{{"key", q.Key}, {"server", q.Server}, {"trace", q.TraceID}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+spelling.Quote(part[1]))
		}
	}
	return strings.Join(parts, " and ")
}

func (s *Search) reasons() (reasons []string) {
	switch c := s.clues; {
	case !c.earlier.IsZero():
		return []string{"There is one at " + c.earlier.UTC().Format(timeLayout) + "; raise --since, or leave it out."}
	case c.otherNamespace != "":
		return []string{fmt.Sprintf("There is one in namespace %s; change --namespace, or leave it out.", spelling.Quote(c.otherNamespace))}
	case c.unreadable:
		return []string{"The key's digest is there, but its line is cut short or is no longer JSON. Export the lines as they were written."}
	case !c.anyLine && c.notText:
		return []string{"The input is not UTF-8, or UTF-16 with a byte-order mark. If it is compressed, unpack it first."}
	case !c.anyLine:
		reasons = append(reasons,
			"No allocation at all is logged there. An allocator logs none with --log-allocations=false, with a --log-level above info, "+
				"or if it is older than this command.")
	case c.dropped:
		reasons = append(reasons, "An allocator dropped some lines, because its log was read too slowly.")
	}
	reasons = append(reasons,
		"The line is written in the region that the request entered, which may not be the server's. Name each such region with --context.",
		"A Pod's log is rotated as it grows, and goes with the Pod. For older lines, export them from your log store and pass -f.")
	if s.Key != "" && s.Namespace != "" {
		reasons = append(reasons, fmt.Sprintf("Letter case counts in a key. In a log store, search for its digest in namespace %q: %s",
			s.Namespace, keys.Digest(s.Namespace, s.Key)))
	} else if s.Key != "" {
		reasons = append(reasons, "Letter case counts in a key. Every namespace was searched; pass --namespace to see the key's digest.")
	}
	if s.Key != "" && s.clues.anyLine {
		reasons = append(reasons, "An export with a column for each field cannot be read. It must keep each line whole.")
	}
	return reasons
}
