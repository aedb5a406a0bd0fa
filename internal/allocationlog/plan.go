package allocationlog

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The replica that a request entered through writes its line, so there is one even if the owner dies. It asks the owner
// for the plan in a header, which a released replica ignores. A failure brings the plan in a trailer. A reply brings it in
// a field that is no part of the API and is taken off again, because compressing a trailer costs more than the whole line.
const (
	askHeader   = "billet-send-plan"
	planTrailer = "billet-plan"
	planField   = protowire.MaxValidNumber
	// The wanted cluster travels in the same ways. askHeader has the value askWanted if that is all that is asked for.
	askWanted     = "wanted"
	wantedTrailer = "billet-wanted-bin"
	wantedField   = planField - 1
)

// Plan carries the plan that a request used from the back end that made it to the line. The zero Plan is none.
type Plan struct {
	// fields are the line's "plan", "plan_omitted" and "joined", as written.
	fields []byte
	// Wanted is the cluster that policy, weight and latency put first, whatever its health and capacity. The console shows it.
	Wanted string
	// OnlyWanted means that there will be no line, so the plan need not be put into words.
	OnlyWanted bool
}

type planKey struct{}

// WithPlan asks the back end that serves ctx to fill in the plan.
func WithPlan(ctx context.Context, plan *Plan) context.Context {
	return context.WithValue(ctx, planKey{}, plan)
}

// PlanOf is nil if the request will be neither logged nor shown.
func PlanOf(ctx context.Context) *Plan {
	plan, _ := ctx.Value(planKey{}).(*Plan)
	return plan
}

// Set replaces the plan. omitted counts the policies that placements leaves out.
// Inlined into another package, it would move its caller's placements to the heap.
//
//go:noinline
func (p *Plan) Set(placements []Placement, omitted int) {
	p.fields = appendList(p.fields[:0], "plan", placements, omitted, planRoom, appendPlacement)
}

// SetJoined follows Set, for a request that joined a running match.
func (p *Plan) SetJoined() { p.fields = append(p.fields, `,"joined":true`...) }

// Reset empties the plan, and keeps its memory.
func (p *Plan) Reset() { p.fields, p.Wanted = p.fields[:0], "" }

// FetchPlan makes a call to another replica, and takes the plan from its answer.
func FetchPlan[Reply proto.Message](ctx context.Context, call func(context.Context, ...grpc.CallOption) (Reply, error)) (Reply, error) {
	plan := PlanOf(ctx)
	if plan == nil {
		return call(ctx)
	}
	var trailer metadata.MD
	asked := "1"
	if plan.OnlyWanted {
		asked = askWanted
	}
	reply, err := call(metadata.AppendToOutgoingContext(ctx, askHeader, asked), grpc.Trailer(&trailer))
	if sent := trailer[wantedTrailer]; len(sent) > 0 {
		plan.Wanted = sent[0]
	}
	if err == nil {
		plan.takeFrom(reply.ProtoReflect())
	} else if sent := trailer[planTrailer]; len(sent) > 0 {
		plan.fields = append(plan.fields[:0], sent[0]...)
	}
	return reply, err
}

// takeFrom expects the plan and then the wanted cluster last, after any fields that only a newer replica knows.
func (p *Plan) takeFrom(reply protoreflect.Message) {
	unknown := reply.GetUnknown()
	for at := 0; at < len(unknown); {
		number, _, size := protowire.ConsumeField(unknown[at:])
		if size < 0 {
			return
		}
		if number == planField {
			fields, _ := protowire.ConsumeBytes(unknown[at+protowire.SizeTag(planField):])
			p.fields = append(p.fields[:0], fields...)
			if next, _, tagSize := protowire.ConsumeTag(unknown[at+size:]); next == wantedField {
				p.Wanted, _ = protowire.ConsumeString(unknown[at+size+tagSize:])
			}
			reply.SetUnknown(unknown[:at])
			return
		}
		at += size
	}
}

// SendPlan serves a call from another replica, and answers its FetchPlan.
func SendPlan(ctx context.Context, request any, handle grpc.UnaryHandler) (any, error) {
	asked := metadata.ValueFromIncomingContext(ctx, askHeader)
	if len(asked) == 0 {
		return handle(ctx, request)
	}
	plan := Plan{OnlyWanted: asked[0] == askWanted}
	if !plan.OnlyWanted {
		plan.fields = make([]byte, 0, 1024)
	}
	reply, err := handle(WithPlan(ctx, &plan), request)
	if message, ok := reply.(proto.Message); ok && err == nil {
		unknown := protowire.AppendTag(message.ProtoReflect().GetUnknown(), planField, protowire.BytesType)
		unknown = protowire.AppendTag(protowire.AppendBytes(unknown, plan.fields), wantedField, protowire.BytesType)
		message.ProtoReflect().SetUnknown(protowire.AppendString(unknown, plan.Wanted))
	} else if len(plan.fields) > 0 || plan.Wanted != "" {
		// This fails only when the call has already ended.
		_ = grpc.SetTrailer(ctx, metadata.MD{planTrailer: {string(plan.fields)}, wantedTrailer: {plan.Wanted}})
	}
	return reply, err
}
