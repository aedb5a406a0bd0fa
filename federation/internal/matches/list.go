package matches

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

const (
	defaultPageSize = 100
	// maxPageBytes bounds a page, unless its first match is larger.
	maxPageBytes = 1 << 20
)

// position is a match's place in the one order of all pages. It does not change while the match runs.
type position struct {
	Server string
	peers.Place
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.Server, other.Server), comparePlaces(p.Place, other.Place))
}

// token is where a page ended. It holds all that the next needs, so any replica of any region with the same policies can serve it.
type token struct {
	After position
	// Request is a digest of what was asked for.
	Request []byte
}

func digest(request *billetv1.ListMatchesRequest) []byte {
	question := &billetv1.ListMatchesRequest{
		Namespace: request.GetNamespace(), Selectors: request.GetSelectors(), Cluster: request.GetCluster(),
	}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(question) // it was decoded, so it can be encoded
	sum := sha256.Sum256(encoded)
	return sum[:8]
}

func (t token) String() string {
	text, _ := json.Marshal(t) // no field can fail to encode
	return base64.RawURLEncoding.EncodeToString(text)
}

func readToken(request *billetv1.ListMatchesRequest) (position, error) {
	var read token
	if request.GetPageToken() == "" {
		return position{}, nil
	}
	text, err := base64.RawURLEncoding.DecodeString(request.GetPageToken())
	if err != nil || json.Unmarshal(text, &read) != nil || read.After.Server == "" {
		return position{}, errors.New("pageToken: is not one that a page gave; send nextPageToken as it came, or nothing for the first page")
	}
	if !slices.Equal(read.Request, digest(request)) {
		return position{}, errors.New(
			"pageToken: was given for another namespace, selectors or cluster; repeat those of the first page, or start again with no token")
	}
	return read.After, nil
}

// part is one source's answer.
type part struct {
	Source
	*peerv1.PageMatchesResponse
	err error
}

// List asks all sources at once for a page, and merges their answers. Its only error is a bad token.
func List(ctx context.Context, sources []Source, request *billetv1.ListMatchesRequest) (*billetv1.ListMatchesResponse, error) {
	after, err := readToken(request)
	if err != nil {
		return nil, err
	}
	size := cmp.Or(request.GetPageSize(), defaultPageSize)
	parts := make([]part, len(sources))
	var asking sync.WaitGroup
	for i, source := range sources {
		question := &peerv1.PageMatchesRequest{Namespace: source.Namespace, Selectors: request.GetSelectors(), From: after.Server, Limit: size}
		if after.Server != "" && comparePlaces(source.Place, after.Place) <= 0 {
			question.From += "\x00" // the first name after it
		}
		asking.Go(func() {
			reply, err := ask(source, func(c peers.Cluster) (*peerv1.PageMatchesResponse, error) { return c.PageMatches(ctx, question) })
			parts[i] = part{source, reply, err}
		})
	}
	asking.Wait()
	page, last := merge(parts, int(size))
	if last != nil {
		page.NextPageToken = token{After: *last, Request: digest(request)}.String()
	}
	return page, nil
}

// merge returns the first matches of all parts, and the position of the last if more follow.
func merge(parts []part, size int) (*billetv1.ListMatchesResponse, *position) {
	type entry struct {
		position
		match *billetv1.Match
		// endsPart means that its source has more, which may come before any later entry.
		endsPart bool
	}
	page := &billetv1.ListMatchesResponse{}
	var entries []entry
	for _, p := range parts {
		if p.err != nil {
			page.Unreachable, page.Warnings = append(page.Unreachable, p.Cluster), append(page.Warnings, p.silence(p.err))
		}
		for i, match := range p.GetMatches() {
			match.Cluster = p.Cluster
			entries = append(entries, entry{position{match.GetServerName(), p.Place}, match, p.GetMore() && i == len(p.GetMatches())-1})
		}
	}
	page.Unreachable = slices.Compact(page.Unreachable)
	slices.SortFunc(entries, func(a, b entry) int { return a.compare(b.position) })
	bytes := 0
	for i, e := range entries {
		if bytes += proto.Size(e.match); i > 0 && (i == size || bytes > maxPageBytes) {
			return page, &entries[i-1].position
		}
		if page.Matches = append(page.Matches, e.match); e.endsPart {
			return page, &e.position
		}
	}
	return page, nil
}
