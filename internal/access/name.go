package access

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// callerHeader carries a caller's name to the replica that a call is forwarded to. A name may hold any bytes.
const callerHeader = "billet-caller-bin"

type callerKey struct{}

// WithCaller tells a back end whose call it serves, so that it can share itself fairly.
func WithCaller(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, callerKey{}, name)
}

// CallerOf returns the name of a call's caller, or "" if it has none.
func CallerOf(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return name
}

// SendCaller passes the caller's name on to another replica.
func SendCaller(ctx context.Context) context.Context {
	if name := CallerOf(ctx); name != "" {
		return metadata.AppendToOutgoingContext(ctx, callerHeader, name)
	}
	return ctx
}

// ReceiveCaller takes up the name that another replica sent.
func ReceiveCaller(ctx context.Context) context.Context {
	if sent := metadata.ValueFromIncomingContext(ctx, callerHeader); len(sent) > 0 {
		return WithCaller(ctx, sent[0])
	}
	return ctx
}
