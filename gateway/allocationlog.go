package gateway

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/spelling"
)

const withheld = "withheld, since it quotes the request"

// origin is who asked for an allocation, and through which API.
type origin struct {
	api    allocationlog.API
	caller string
}

// lineBuffers are the memory for one line, which is used again so that logging makes little garbage.
type lineBuffers struct {
	plan     allocationlog.Plan
	attempts []allocationlog.Attempt
	text     []byte
}

var spareBuffers = sync.Pool{New: func() any { return new(lineBuffers) }}

// beginLine returns the context in which the back end records its plan, and the function that writes the line.
func (g *Gateway) beginLine(
	ctx context.Context, from origin, r *billetv1.AllocateRequest, began time.Time,
) (context.Context, func(*billetv1.AllocateResponse, error)) {
	buffers := spareBuffers.Get().(*lineBuffers)
	buffers.plan.Reset()
	sentKey := r.GetKey() // validation overwrites it with the header's
	return allocationlog.WithPlan(ctx, &buffers.plan), func(reply *billetv1.AllocateResponse, err error) {
		line := allocationlog.Line{
			Started: began, DurationMS: allocationlog.Milliseconds(time.Since(began)), API: from.api, Caller: from.caller,
			Namespace: request.Namespace(r.GetAllocation().GetNamespace()), Named: r.GetServerName() != "", Attempts: buffers.attempts[:0],
		}
		hidden := secrets{request: r, keys: append(headerKeys(ctx), sentKey, r.GetKey())}
		// A request that was refused has not been put in canonical form.
		if key := cmp.Or(strings.TrimSpace(r.GetKey()), strings.TrimSpace(hidden.keys[0])); key != "" {
			line.KeyDigest = keys.Digest(line.Namespace, key).String()
		}
		if span := trace.SpanContextFromContext(ctx); span.IsValid() {
			line.TraceID, line.SpanID = span.TraceID().String(), span.SpanID().String()
		}
		addOutcome(&line, reply, err, hidden)
		buffers.attempts, buffers.text = line.Attempts, line.Append(buffers.text[:0], &buffers.plan)
		_, _ = g.options.AllocationLog.Write(buffers.text) // the answer stands, logged or not
		spareBuffers.Put(buffers)
	}
}

func addOutcome(line *allocationlog.Line, reply *billetv1.AllocateResponse, err error, hidden secrets) {
	attempts, warnings := reply.GetAttempts(), reply.GetWarnings()
	if err != nil {
		failure := billetv1.FailureOf(err)
		line.Result, line.Error, line.MayHaveAllocated = resultOf(err), hidden.screen(statusOf(err).Message()), failure.GetMayHaveAllocated()
		attempts, warnings = failure.GetAttempts(), failure.GetWarnings()
	} else {
		line.Result, line.Replayed = allocationlog.Served, reply.GetReplayed()
		line.Cluster, line.Server = reply.GetCluster(), reply.GetServer().GetGameServerName()
	}
	for _, a := range attempts {
		line.Attempts = append(line.Attempts, allocationlog.Attempt{
			Cluster: a.GetCluster(), Outcome: billetv1.Outcome_name[int32(a.GetOutcome())],
			TookMS: allocationlog.Milliseconds(a.GetTook().AsDuration()), Message: hidden.screen(a.GetMessage()),
		})
	}
	for _, p := range reply.GetPassedOver() {
		line.PassedOver = append(line.PassedOver, allocationlog.PassedOver{Cluster: p.GetCluster(), Reason: hidden.screen(p.GetReason())})
	}
	for _, warning := range warnings {
		line.Warnings = append(line.Warnings, hidden.screen(warning))
	}
}

// secrets are what a line must not repeat: a request's metadata, and its keys as they were sent.
type secrets struct {
	request *billetv1.AllocateRequest
	keys    []string
}

// screen returns a message, unless it holds a secret. Validation quotes a key of any length, with escapes.
func (s secrets) screen(message string) string {
	if message == "" {
		return ""
	}
	if quotesRequest(message, s.request) {
		return withheld
	}
	for _, key := range s.keys {
		if key = strings.TrimSpace(key); key != "" && strings.Contains(message, spelling.Quote(key)) {
			return withheld
		}
	}
	return message
}
