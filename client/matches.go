package client

import (
	"context"
	"iter"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// ListMatches returns one page of the running matches. The page's Unreachable names the clusters that it lacks.
func (c *Client) ListMatches(ctx context.Context, request *billetv1.ListMatchesRequest) (*billetv1.ListMatchesResponse, error) {
	var page *billetv1.ListMatchesResponse
	err := c.do(ctx, call{
		verb: "list matches", reads: true, recent: true,
		send: func(ctx context.Context, api billetv1.AllocatorClient, option grpc.CallOption) (err error) {
			page, err = api.ListMatches(ctx, request, option)
			return err
		},
	})
	return page, err
}

// Matches yields the matches of every page. An error comes last: an *Error if a page could not
// be read, or else an *IncompleteError if any page lacked a cluster. The request is not changed.
func (c *Client) Matches(ctx context.Context, request *billetv1.ListMatchesRequest) iter.Seq2[*billetv1.Match, error] {
	return func(yield func(*billetv1.Match, error) bool) {
		next, lacking := &billetv1.ListMatchesRequest{}, &IncompleteError{}
		proto.Merge(next, request)
		for more := true; more; more = next.PageToken != "" {
			page, err := c.ListMatches(ctx, next)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, match := range page.GetMatches() {
				if !yield(match, nil) {
					return
				}
			}
			lacking.Clusters, lacking.Warnings = union(lacking.Clusters, page.GetUnreachable()), union(lacking.Warnings, page.GetWarnings())
			next.PageToken = page.GetNextPageToken()
		}
		if len(lacking.Clusters) > 0 {
			yield(nil, lacking)
		}
	}
}

// IncompleteError ends a list that may lack matches. Those that came before it are good.
type IncompleteError struct {
	// Clusters gave no answer for at least one page, and Warnings say why.
	Clusters, Warnings []string
}

func (e *IncompleteError) Error() string {
	return strings.Join(append([]string{"list matches: no answer from " + strings.Join(e.Clusters, ", ")}, e.Warnings...), "; ")
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
