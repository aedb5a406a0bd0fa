// Package request builds an allocation request from flags or a file.
package request

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/strictjson"
)

// Flags describe a request as it is typed.
type Flags struct {
	Fleet, Selector, PolicySelector string
	Local                           bool
	// Players are each like "eu=20,us=110". Labels and Annotations are each like "mode=duel".
	Players, Labels, Annotations []string
	RegionOrder                  []string
	MaxLatency                   time.Duration
	// Server is the one server to take or join.
	Server string
}

// Build returns the request, with no namespace.
func (f Flags) Build() (*billetv1.AllocateRequest, error) {
	servers, selectorErr := Selector(f.Fleet, f.Selector, nil)
	policies, policyErr := expressions("--policy-selector", f.PolicySelector)
	setLabels, labelErr := pairs("--label", f.Labels)
	setAnnotations, annotationErr := pairs("--annotation", f.Annotations)
	if err := errors.Join(selectorErr, policyErr, labelErr, annotationErr); err != nil {
		return nil, err
	}
	request := &billetv1.AllocateRequest{
		Allocation: &allocation.AllocationRequest{
			MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: !f.Local},
			GameServerSelectors: []*allocation.GameServerSelector{servers},
			Metadata:            &allocation.MetaPatch{Labels: setLabels, Annotations: setAnnotations},
		},
		RegionOrder: f.RegionOrder, PolicyExpressions: policies, ServerName: f.Server,
	}
	if f.Server != "" { // no flag gives a state, and a selector without one asks for Ready
		running := proto.CloneOf(servers)
		running.GameServerState = allocation.GameServerSelector_ALLOCATED
		request.Allocation.GameServerSelectors = []*allocation.GameServerSelector{running, servers}
	}
	for _, text := range f.Players {
		player, err := parsePlayer(text)
		if err != nil {
			return nil, err
		}
		request.Players = append(request.Players, player)
	}
	if f.MaxLatency != 0 {
		if f.MaxLatency < time.Millisecond || f.MaxLatency > time.Minute {
			return nil, fmt.Errorf("--max-latency is %s; use 1ms to 1m", f.MaxLatency)
		}
		roundedUp := (f.MaxLatency + time.Millisecond - time.Microsecond).Milliseconds() // as latencies are
		request.LatencyCaps = []*billetv1.LatencyCap{{MaxMs: uint32(roundedUp)}}
	}
	return request, nil
}

// Selector reads the flags that pick servers. Each of contains is like "players=ann".
func Selector(fleet, labelSelector string, contains []string) (*allocation.GameServerSelector, error) {
	conditions, selectorErr := expressions("--selector", labelSelector)
	values, containsErr := pairs("--contains", contains)
	if err := errors.Join(selectorErr, containsErr); err != nil {
		return nil, err
	}
	if fleet = strings.ToLower(strings.TrimSpace(fleet)); fleet != "" {
		conditions = append(conditions, &allocation.LabelMatchExpressions{Key: agonesv1.FleetLabel, Values: []string{fleet}})
	}
	s := selector(conditions)
	for list, value := range values {
		if value = strings.TrimSpace(value); value == "" { // the API would take it for no condition
			return nil, fmt.Errorf("--contains: %q has no value; write it like players=ann", list)
		}
		if s.Lists == nil {
			s.Lists = map[string]*allocation.ListSelector{}
		}
		s.Lists[list] = &allocation.ListSelector{ContainsValue: value}
	}
	return s, nil
}

var operators = map[selection.Operator]allocation.LabelMatchExpressions_Operator{
	selection.Equals: allocation.LabelMatchExpressions_In, selection.DoubleEquals: allocation.LabelMatchExpressions_In,
	selection.In: allocation.LabelMatchExpressions_In, selection.NotEquals: allocation.LabelMatchExpressions_NotIn,
	selection.NotIn: allocation.LabelMatchExpressions_NotIn, selection.Exists: allocation.LabelMatchExpressions_Exists,
	selection.DoesNotExist: allocation.LabelMatchExpressions_DoesNotExist,
}

func expressions(flag, text string) ([]*allocation.LabelMatchExpressions, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write it as for kubectl, such as mode=duel,map!=ice", flag, err)
	}
	var all []*allocation.LabelMatchExpressions
	for _, requirement := range requirements {
		operator, known := operators[requirement.Operator()]
		if !known {
			return nil, fmt.Errorf("%s: %q compares numbers, which labels are not; use =, !=, in or notin", flag, requirement.String())
		}
		all = append(all, &allocation.LabelMatchExpressions{Key: requirement.Key(), Operator: operator, Values: requirement.ValuesUnsorted()})
	}
	return all, nil
}

// selector uses matchLabels where it can, since older Agones peers ignore expressions.
func selector(conditions []*allocation.LabelMatchExpressions) *allocation.GameServerSelector {
	s := &allocation.GameServerSelector{MatchLabels: map[string]string{}}
	for _, c := range conditions {
		if _, taken := s.MatchLabels[c.GetKey()]; !taken && c.GetOperator() == allocation.LabelMatchExpressions_In && len(c.GetValues()) == 1 {
			s.MatchLabels[c.GetKey()] = c.GetValues()[0]
		} else {
			s.MatchExpressions = append(s.MatchExpressions, c)
		}
	}
	return s
}

func pairs(flag string, texts []string) (map[string]string, error) {
	all := map[string]string{}
	for _, text := range texts {
		name, value, ok := strings.Cut(text, "=")
		if name = strings.TrimSpace(name); !ok || name == "" {
			return nil, fmt.Errorf("%s: %q is not NAME=VALUE", flag, text)
		}
		if _, repeated := all[name]; repeated {
			return nil, fmt.Errorf("%s: %q is given twice; keep one", flag, name)
		}
		all[name] = value
	}
	return all, nil
}

func parsePlayer(text string) (*billetv1.Player, error) {
	latencies, err := pairs("--player", strings.Split(text, ","))
	if err != nil {
		return nil, fmt.Errorf("%w; write it like eu=20,us=110", err)
	}
	player := &billetv1.Player{LatencyMs: map[string]uint32{}}
	for region, latency := range latencies {
		if player.LatencyMs[region], err = strictjson.Milliseconds(latency); err != nil {
			return nil, fmt.Errorf("--player: %s=%s %w", region, latency, err)
		}
	}
	return player, nil
}
