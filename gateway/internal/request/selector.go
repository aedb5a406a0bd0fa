package request

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/field"
)

func (c *checker) selectors(at field.Path, selectors []*allocation.GameServerSelector, most int) {
	if c.within(at, len(selectors), most) {
		for i, selector := range selectors {
			c.selector(at.Index(i), selector)
		}
	}
}

func (c *checker) selector(at field.Path, s *allocation.GameServerSelector) {
	c.dropEmptyPlayers(at, s)
	c.understood(at, s)
	c.labels(at.Child("matchLabels"), s.MatchLabels)
	c.expressions(at.Child("matchExpressions"), s.MatchExpressions)
	c.enum(at.Child("gameServerState"), s.GameServerState)
	named(c, at.Child("counters"), s.Counters, func(at field.Path, counter *allocation.CounterSelector) {
		c.understood(at, counter)
		c.bounds(at, "Count", counter.MinCount, counter.MaxCount)
		c.bounds(at, "Available", counter.MinAvailable, counter.MaxAvailable)
	})
	named(c, at.Child("lists"), s.Lists, func(at field.Path, list *allocation.ListSelector) {
		c.understood(at, list)
		c.size(at.Child("containsValue"), len(list.ContainsValue), maxValueBytes)
		c.bounds(at, "Available", list.MinAvailable, list.MaxAvailable)
	})
}

// understood refuses a condition from a newer protocol, since ignoring it would pick the wrong server.
func (c *checker) understood(at field.Path, condition proto.Message) {
	if unknown := condition.ProtoReflect().GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		c.fail(at, "has field number %d, which this allocator does not know; leave it out, or upgrade the allocator", number)
	}
}

// dropEmptyPlayers accepts the player selector that older clients still send, so long as it asks for nothing.
func (c *checker) dropEmptyPlayers(at field.Path, s *allocation.GameServerSelector) {
	const playersField = 3
	unknown := s.ProtoReflect().GetUnknown()
	number, kind, tagBytes := protowire.ConsumeTag(unknown)
	if number != playersField || kind != protowire.BytesType {
		return
	}
	bounds, valueBytes := protowire.ConsumeBytes(unknown[tagBytes:])
	if valueBytes < 0 || len(bounds) > 0 {
		c.fail(at.Child("players"), "player tracking was removed; select on a counter or a list instead")
		return
	}
	s.ProtoReflect().SetUnknown(unknown[tagBytes+valueBytes:])
}

func (c *checker) bounds(at field.Path, quantity string, least, most int64) {
	c.notNegative(at.Child("min"+quantity), least)
	c.notNegative(at.Child("max"+quantity), most)
	if most != 0 && most < least {
		c.fail(at.Child("max"+quantity), "is %d, below min%s of %d; raise it, or use 0 for no maximum", most, quantity, least)
	}
}

func (c *checker) expressions(at field.Path, expressions []*allocation.LabelMatchExpressions) {
	if !c.within(at, len(expressions), maxEntries) {
		return
	}
	for i, e := range expressions {
		at := at.Index(i)
		c.understood(at, e)
		e.Key = strings.TrimSpace(e.Key)
		c.labelKey(at.Child("key"), e.Key)
		c.enum(at.Child("operator"), e.Operator)
		compares := e.Operator == allocation.LabelMatchExpressions_In || e.Operator == allocation.LabelMatchExpressions_NotIn
		switch {
		case compares && len(e.Values) == 0:
			c.fail(at.Child("values"), "is empty; %s needs at least one value", e.Operator)
		case !compares && len(e.Values) > 0:
			c.fail(at.Child("values"), "must be empty with %s; to compare values, use In or NotIn", e.Operator)
		case c.within(at.Child("values"), len(e.Values), maxValues):
			for j, value := range e.Values {
				e.Values[j] = c.labelValue(at.Child("values").Index(j), value)
			}
		}
	}
}
