package federation

import (
	"context"

	"github.com/billet-project/billet/internal/siblings"
)

// The gateway finds these methods on what Federation.Allocator returns.
var _ siblings.Carrier = service{}

func (s service) AnswerSiblings(topic siblings.Topic, answer func(question []byte) []byte) {
	s.group.Answer(topic, answer)
}

func (s service) AskSiblings(ctx context.Context, topic siblings.Topic, question []byte) (string, []siblings.Answer) {
	return s.group.Ask(ctx, topic, question)
}
