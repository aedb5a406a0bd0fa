package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/billet-project/billet/internal/sandbox/proc"
)

// LogTails shows the end of the logs in a folder: most of Billet's, less of the API server's, and only a few Pods'.
func LogTails(owner, dir string) string {
	const podsShown = 6
	var text strings.Builder
	logs, _ := os.ReadDir(dir) // with no folder there is nothing to show
	pods := 0
	for _, log := range logs {
		lines, pod := 30, strings.HasPrefix(log.Name(), "pod_")
		if pod || strings.HasPrefix(log.Name(), "kube-apiserver") {
			lines = 5
		}
		tail := proc.Tail(filepath.Join(dir, log.Name()), lines)
		if tail == "" || pod && pods == podsShown {
			continue
		} else if pod {
			pods++
		}
		fmt.Fprintf(&text, "--- %s: %s\n%s\n", owner, log.Name(), tail)
	}
	return text.String()
}
