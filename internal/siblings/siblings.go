// Package siblings lets a gateway put a question to the gateways of its cluster's other replicas.
// Only the back end knows those replicas, and it carries the question over their own port, which no other caller can use.
package siblings

import "context"

// Topic is what a question is about. Its value goes over the wire.
type Topic string

// The topics.
const (
	// Traffic is the console's.
	Traffic Topic = "Ask"
	// Unserved is the count in Status, which needs no console.
	Unserved Topic = "Unserved"
)

// Carrier is a back end that has replicas. A gateway whose back end is not one is alone.
type Carrier interface {
	// AnswerSiblings has the other replicas' questions answered. Until it is called, they are refused.
	AnswerSiblings(topic Topic, answer func(question []byte) []byte)
	// AskSiblings returns this replica's name, and an entry for every other one, by name.
	AskSiblings(ctx context.Context, topic Topic, question []byte) (self string, others []Answer)
}

// Answer is what one replica said, or why it said nothing.
type Answer struct {
	Replica string
	Body    []byte
	// Silence is zero if it answered.
	Silence Silence
}

// Silence is why a replica gave no answer.
type Silence string

// The silences.
const (
	Unreachable Silence = "unreachable"
	// Older means that its release does not know the question.
	Older Silence = "older"
	// Off means that nothing there answers questions.
	Off Silence = "off"
	// Gone means that it left or was lost in the last five minutes.
	Gone Silence = "gone"
)
