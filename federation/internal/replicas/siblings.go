package replicas

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/internal/siblings"
)

const (
	siblingsService = "billet.replica.v1.Siblings"
	askTimeout      = 2 * time.Second
	maxAnswerBytes  = 16 << 20
	// goneFor is how long a replica that has left is still named.
	goneFor = 5 * time.Minute
)

// siblingsDesc has no .proto file: it has a method for each topic, which carries bytes that only the gateways read.
var siblingsDesc = grpc.ServiceDesc{
	ServiceName: siblingsService, HandlerType: (*any)(nil),
	Methods: []grpc.MethodDesc{methodFor(siblings.Traffic), methodFor(siblings.Unserved)},
}

func methodFor(topic siblings.Topic) grpc.MethodDesc {
	return grpc.MethodDesc{
		MethodName: string(topic),
		Handler: func(group any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			var question wrapperspb.BytesValue
			if err := decode(&question); err != nil {
				return nil, err
			}
			answer, found := group.(*Group).answers.Load(topic)
			if !found {
				return nil, status.Error(codes.FailedPrecondition, "nothing in this replica answers that")
			}
			return wrapperspb.Bytes(answer.(func([]byte) []byte)(question.GetValue())), nil
		},
	}
}

// Answer has the other replicas' questions answered.
func (g *Group) Answer(topic siblings.Topic, answer func(question []byte) []byte) {
	g.answers.Store(topic, answer)
}

// Ask puts a question to all other replicas at once. It accounts for each, and for those that have lately gone.
func (g *Group) Ask(ctx context.Context, topic siblings.Topic, question []byte) (self string, answers []siblings.Answer) {
	g.mu.Lock()
	others := maps.Clone(g.others)
	g.forgetGone()
	for name := range g.gone {
		answers = append(answers, siblings.Answer{Replica: name, Silence: siblings.Gone})
	}
	g.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	asked := make([]siblings.Answer, len(others))
	var asking sync.WaitGroup
	for i, name := range slices.Collect(maps.Keys(others)) {
		asking.Go(func() { asked[i] = ask(ctx, name, others[name].conn, topic, question) })
	}
	asking.Wait()
	answers = append(answers, asked...)
	slices.SortFunc(answers, func(a, b siblings.Answer) int { return strings.Compare(a.Replica, b.Replica) })
	return g.self, answers
}

func ask(ctx context.Context, name string, conn grpc.ClientConnInterface, topic siblings.Topic, question []byte) siblings.Answer {
	var reply wrapperspb.BytesValue
	method := "/" + siblingsService + "/" + string(topic)
	err := conn.Invoke(ctx, method, wrapperspb.Bytes(question), &reply, grpc.MaxCallRecvMsgSize(maxAnswerBytes))
	switch status.Code(err) {
	case codes.OK:
		return siblings.Answer{Replica: name, Body: reply.GetValue()}
	case codes.Unimplemented:
		return siblings.Answer{Replica: name, Silence: siblings.Older}
	case codes.FailedPrecondition:
		return siblings.Answer{Replica: name, Silence: siblings.Off}
	default:
		return siblings.Answer{Replica: name, Silence: siblings.Unreachable}
	}
}

// forgetGone needs the lock.
func (g *Group) forgetGone() {
	maps.DeleteFunc(g.gone, func(name string, since time.Time) bool {
		_, back := g.others[name]
		return back || time.Since(since) > goneFor
	})
}
