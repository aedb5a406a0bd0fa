package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/why"
)

type whyVerb struct {
	kube            kubeFlags
	contexts, files []string
	server, trace   string
	since           time.Duration
	format          display.Format
}

func newWhy() *cobra.Command {
	var v whyVerb
	cmd := &cobra.Command{
		Use:   "why [KEY]",
		Short: "Explain where an allocation went and why, from the allocators' logs",
		Long: "Explain where an allocation went and why, from the allocators' logs.\n\n" +
			"The region that a request entered has its line, so name every context through which requests enter.",
		Example: `  billet why match-8f3a --context eu --context us
  billet why --server udp-game-x7k2p-9qd4m --since 1h
  billet why match-8f3a -f export.json`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: v.run,
	}
	v.kube.registerConfig(cmd)
	v.kube.registerSystem(cmd)
	registerOutput(cmd, &v.format)
	flags := cmd.Flags()
	flags.StringVarP(&v.kube.Namespace, "namespace", "n", "", "the namespace that the request named (default: any)")
	flags.StringSliceVar(&v.contexts, "context", nil, "kubeconfig contexts whose allocators' logs to read (default: the current one)")
	flags.StringArrayVarP(&v.files, "filename", "f", nil, "read a log store's export instead (- reads standard input); may be repeated")
	flags.StringVar(&v.server, "server", "", "find the requests that got this GameServer")
	flags.StringVar(&v.trace, "trace", "", "find the requests with this trace id, or traceparent")
	flags.DurationVar(&v.since, "since", 0, "look only this far back, such as 30m (default: the whole log)")
	cmd.MarkFlagsMutuallyExclusive("filename", "context")
	complete(cmd, "context", v.kube.completeContexts)
	return cmd
}

func (v *whyVerb) run(cmd *cobra.Command, args []string) error {
	query, err := v.query(args)
	if err != nil {
		return err
	}
	search := &why.Search{Query: query}
	var unread []error
	if len(v.files) > 0 {
		err = v.readFiles(cmd, search)
	} else {
		unread, err = v.readPods(cmd, search)
	}
	if err != nil {
		return err
	}
	report := search.Report()
	switch {
	case len(report.Allocations) == 0 && len(unread) > 0:
		return fmt.Errorf("found no allocation, but not every log could be read:\n%w", errors.Join(unread...))
	case len(report.Allocations) == 0:
		return search.NotFound()
	}
	for _, failure := range unread {
		report.Unread = append(report.Unread, failure.Error())
	}
	return v.format.Print(cmd.OutOrStdout(), report, report.Tell)
}

func (v *whyVerb) query(args []string) (query why.Query, err error) {
	query = why.Query{Key: strings.TrimSpace(strings.Join(args, "")), Server: tidyName(v.server), TraceID: tidyName(v.trace)}
	if parts := strings.Split(query.TraceID, "-"); len(parts) == 4 { // a whole traceparent
		query.TraceID = parts[1]
	}
	if _, invalid := trace.TraceIDFromHex(query.TraceID); invalid != nil && query.TraceID != "" {
		return query, usagef("--trace: %q is not a trace id; give its 32 hexadecimal digits", v.trace)
	}
	switch {
	case query == why.Query{}:
		return query, usagef("say which allocation: give its key, --server or --trace")
	case v.since < 0:
		return query, usagef("--since is negative; give how far back to look, such as 30m")
	case v.since > 0:
		query.Since = time.Now().Add(-v.since)
	}
	if tidyName(v.kube.Namespace) != "" {
		if query.Namespace, err = v.kube.NamespaceOf(""); err != nil {
			return query, usageError{err}
		}
	}
	return query, nil
}

func (v *whyVerb) readFiles(cmd *cobra.Command, search *why.Search) error {
	read := func(path string) error {
		if path == "-" {
			return search.Read("standard input", cmd.InOrStdin())
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return search.Read(path, file)
	}
	// A read cannot be interrupted, and standard input may never end.
	done := make(chan error, 1)
	go func() {
		var failures error
		for _, path := range v.files {
			failures = errors.Join(failures, read(path))
		}
		done <- failures
	}()
	select {
	case err := <-done:
		return err
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	}
}

func (v *whyVerb) readPods(cmd *cobra.Command, search *why.Search) (unread []error, _ error) {
	if len(v.contexts) == 0 {
		v.contexts = []string{""}
	}
	var clusters []*kubeclient.Cluster
	for _, context := range v.contexts {
		cluster, err := v.kube.Open(strings.TrimSpace(context))
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(clusters, func(other *kubeclient.Cluster) bool { return other.Context == cluster.Context }) {
			clusters = append(clusters, cluster)
		}
	}
	return search.ReadClusters(cmd.Context(), clusters, tidyName(v.kube.system)), nil
}
