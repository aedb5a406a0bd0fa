package access

import (
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"
)

// targetsHeader carries Targets to the replica that a call is forwarded to.
const targetsHeader = "billet-target-namespaces"

// Targets are the namespaces that a caller's claims may land in, in any cluster. In each, * stands for any text.
// Nil allows all.
type Targets []string

// Allow reports whether a claim may land in the namespace.
func (t Targets) Allow(namespace string) bool {
	return t == nil || slices.ContainsFunc(t, func(pattern string) bool {
		matched, _ := path.Match(pattern, namespace) // a pattern has no special character but *
		return matched
	})
}

type targetsKey struct{}

// WithTargets limits the calls that a back end makes under the returned context.
func WithTargets(ctx context.Context, targets Targets) context.Context {
	if targets == nil {
		return ctx
	}
	return context.WithValue(ctx, targetsKey{}, targets)
}

// TargetsOf returns the limit on a call.
func TargetsOf(ctx context.Context) Targets {
	targets, _ := ctx.Value(targetsKey{}).(Targets)
	return targets
}

// SendTargets passes a call's limit on to another replica.
func SendTargets(ctx context.Context) context.Context {
	if targets := TargetsOf(ctx); targets != nil {
		return metadata.AppendToOutgoingContext(ctx, targetsHeader, strings.Join(targets, ","))
	}
	return ctx
}

// ReceiveTargets takes up the limit that another replica sent.
func ReceiveTargets(ctx context.Context) context.Context {
	if sent := metadata.ValueFromIncomingContext(ctx, targetsHeader); len(sent) > 0 {
		return WithTargets(ctx, strings.Split(sent[0], ","))
	}
	return ctx
}
