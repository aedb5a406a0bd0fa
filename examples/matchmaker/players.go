package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// obey does what one line of input asks for.
func (m *matchmaker) obey(ctx context.Context, line string) error {
	words := strings.Fields(strings.TrimPrefix(line, "\ufeff"))
	if len(words) == 0 {
		return nil
	}
	switch verb, names := strings.ToLower(words[0]), words[1:]; {
	case verb == "play" && len(names) > 0:
		for i, name := range names {
			if m.seats[name] != nil || m.isQueued(name) || slices.Contains(names[:i], name) {
				return fmt.Errorf("%q is playing or queued already", name)
			}
		}
		return m.play(ctx, names)
	case verb == "rejoin" && len(names) == 1:
		if m.isQueued(names[0]) {
			return fmt.Errorf("%q is queued already", names[0])
		}
		return m.rejoin(ctx, names[0])
	case verb == "say" && len(names) > 1:
		return m.say(names[0], strings.Join(names[1:], " "))
	}
	return errors.New("type `play NAME...`, `rejoin NAME` or `say NAME TEXT`")
}

func (m *matchmaker) isQueued(name string) bool {
	return slices.ContainsFunc(m.queue, func(waiting *group) bool { return slices.Contains(waiting.players, name) })
}

// say stands in for a player's game client.
func (m *matchmaker) say(name, text string) error {
	server := m.seats[name].GetServer()
	if len(server.GetPorts()) == 0 {
		return fmt.Errorf("%q is on no server that has a port", name)
	}
	game, err := net.Dial("udp", net.JoinHostPort(server.GetAddress(), strconv.Itoa(int(server.GetPorts()[0].GetPort()))))
	if err != nil {
		return err
	}
	defer game.Close()
	if _, err := game.Write([]byte(text)); err != nil {
		return err
	}
	_ = game.SetReadDeadline(time.Now().Add(5 * time.Second)) // an open socket takes any deadline
	reply := make([]byte, 1024)
	size, err := game.Read(reply)
	if err != nil {
		return fmt.Errorf("the game did not answer: %w", err)
	}
	fmt.Fprintf(m.out, "%s hears %q\n", name, strings.TrimSpace(string(reply[:size])))
	return nil
}
