package demo

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/apiserver"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

const commandsToTry = `
Then follow docs/tutorial.md, or try these. The kubeconfig has a context for each region.
  billet status
  billet allocate --fleet game --key my-match
  billet-sandbox say my-match hello
  billet why my-match
  billet doctor --context ` + overflow + `
%s
Ask as an Agones matchmaker does:
  curl -sS --cert "$BILLET_TLS_DIR/tls.crt" --key "$BILLET_TLS_DIR/tls.key" --cacert "$BILLET_TLS_DIR/ca.crt" \
    -H 'idempotency-key: rest-match' -H 'content-type: application/json' \
    -d '{"namespace": "` + sandbox.Namespace + `", "multiClusterSetting": {"enabled": true}}' \
    "https://$BILLET_ENDPOINT/gameserverallocation"

Run the example matchmaker, from the checkout:
  go run ./examples/matchmaker --endpoints "$BILLET_ENDPOINT" --tls-dir "$BILLET_TLS_DIR"

Press Ctrl-C to stop.
`

// stayUp says how to use the regions from a shell, and waits for the context to end.
func stayUp(ctx context.Context, federation *sandbox.Federation, options Options) error {
	apiServer, err := apiserver.Find(ctx, options.Out)
	if err != nil {
		return err
	}
	programs, err := shellPrograms(options.Programs, apiServer)
	if err != nil {
		return err
	}
	dir, err := scratch.New()
	if err != nil {
		return err
	}
	defer dir.Remove()
	script, err := writeEnv(dir.Path, federation, programs)
	if err != nil {
		return err
	}
	describeRegions(options.Out, federation)

	path := options.EnvFile
	var withdraw func()
	if path != "" {
		if withdraw, err = publish(path, script); err != nil {
			fmt.Fprintf(options.Out, "\nThis demo leaves %s alone: %v.\n", path, err)
		}
	}
	if withdraw == nil {
		path = filepath.Join(dir.Path, "demo.env")
		if withdraw, err = publish(path, script); err != nil {
			return err
		}
	}
	defer withdraw()
	invite(options.Out, path, programs)
	<-ctx.Done()
	fmt.Fprintln(options.Out, "\nStopping")
	return nil
}

func describeRegions(out io.Writer, federation *sandbox.Federation) {
	fmt.Fprintln(out, "\nThe regions stay up for you to try.")
	for _, region := range federation.Regions {
		fmt.Fprintf(out, "  %-8s  console http://%s  endpoint %s  logs %s\n",
			region.Name, region.Allocators[0].ConsoleAddr, region.Endpoint.Addr(), region.LogDir())
	}
}

func invite(out io.Writer, envFile string, programs map[string]string) {
	where := ""
	if !filepath.IsAbs(envFile) {
		where = ", in this folder"
	}
	if !strings.Contains(envFile, "/") { // or source would search PATH for it
		envFile = "./" + envFile
	}
	fmt.Fprintf(out, "\nIn another terminal%s:\n  source %s\n", where, quote(envFile))
	kubectl := ""
	if _, err := exec.LookPath("kubectl"); err == nil || programs["kubectl"] != "" {
		kubectl = "  kubectl --context " + favorite + " get fleets,gameservers,gameserverallocationpolicies\n"
	}
	fmt.Fprintf(out, commandsToTry, kubectl)
}
