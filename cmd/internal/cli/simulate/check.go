package simulate

import (
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/intstr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/cmd/internal/cli/crdschema"
	"github.com/billet-project/billet/internal/sizing"
	"github.com/billet-project/billet/internal/spelling"
)

var autoscalerSchema = crdschema.Of("fleetautoscalers")

// checkPolicy refuses what the CRD's rules or the controller would, and what cannot be simulated.
func checkPolicy(object *yaml.Node, policy *autoscalingv1.Policy) error {
	if policy.Type != autoscalingv1.PolicyChain {
		if err := checkTimed(object, "spec.policy", &policy.TimedPolicy); err != nil {
			return err
		}
	} else if err := checkChain(object, policy.Chain); err != nil {
		return err
	}
	if fault, found := parse(policy).Fault(); found {
		path, problem, _ := strings.Cut(fault.Message, ": ")
		return failAt(object, path, "%s", problem)
	}
	return nil
}

// parse is as at the start of time, when no schedule has ended. One that ends before the matches is then only never active.
func parse(policy *autoscalingv1.Policy) sizing.Policy { return sizing.Parse(policy, nil, time.Time{}) }

func checkChain(object *yaml.Node, chain []autoscalingv1.ChainEntry) error {
	if len(chain) == 0 {
		return failAt(object, "spec.policy.chain", "type Chain needs at least one entry; add one")
	}
	ids := map[string]bool{}
	for i := range chain {
		path, id := fmt.Sprintf("spec.policy.chain[%d]", i), chain[i].ID
		if id != "" && ids[id] {
			return failAt(object, path+".id", "%s names an earlier entry too; rename one", spelling.Quote(id))
		}
		ids[id] = true
		if err := checkTimed(object, path, &chain[i].TimedPolicy); err != nil {
			return err
		}
	}
	return nil
}

func checkTimed(object *yaml.Node, path string, timed *autoscalingv1.TimedPolicy) error {
	policy := &timed.BasicPolicy
	if schedule := timed.Schedule; timed.Type == autoscalingv1.PolicySchedule && schedule != nil {
		if between := schedule.Between; !between.End.IsZero() && between.End.Time.Before(between.Start.Time) {
			return failAt(object, path+".schedule.between.end", "must not be before start")
		}
		// The controller's parsers take these, and the CRD does not.
		if period := schedule.ActivePeriod; strings.HasPrefix(period.StartCron, "@every") {
			return failAt(object, path+".schedule.activePeriod.startCron", "cannot be @every; write five cron fields")
		} else if strings.ContainsAny(period.Duration, "+-") {
			return failAt(object, path+".schedule.activePeriod.duration", "cannot have a sign; write it as 2h45m")
		}
		policy, path = &schedule.Policy, path+".schedule.policy"
	}
	if err := simulable(policy.Type); err != nil {
		return failAt(object, path+".type", "%v", err)
	}
	if policy.Buffer == nil {
		return nil
	}
	field, problem := bufferProblem(policy.Buffer)
	if problem == "" {
		return nil
	}
	return failAt(object, path+".buffer."+field, "%s", problem)
}

func simulable(kind autoscalingv1.PolicyType) error {
	const cure = "use Buffer or Demand, alone or in a Schedule or Chain"
	switch kind {
	case autoscalingv1.PolicyCounter, autoscalingv1.PolicyList:
		return fmt.Errorf("%s cannot be simulated, since it sizes by room on shared servers and here each match has its own; %s", kind, cure)
	case autoscalingv1.PolicyWebhook:
		return fmt.Errorf("%s cannot be simulated, since its service answers in real time; %s", kind, cure)
	case autoscalingv1.PolicyWasm:
		return fmt.Errorf("%s cannot be simulated, since only the controller fetches and runs a module; %s", kind, cure)
	}
	return nil
}

func bufferProblem(b *autoscalingv1.Buffer) (field, problem string) {
	switch count, isCount := b.BufferSize.IntVal, b.BufferSize.Type == intstr.Int; {
	case b.MinReplicas > b.MaxReplicas:
		return "minReplicas", "must not exceed maxReplicas"
	case isCount && (count < 1 || count > b.MaxReplicas):
		return "bufferSize", "must be between 1 and maxReplicas"
	case isCount && b.MinReplicas != 0 && b.MinReplicas < count:
		return "minReplicas", "must be 0 or at least bufferSize"
	case !isCount && b.MinReplicas < 1:
		return "minReplicas", "must be at least 1 when bufferSize is a percentage, or an idle Fleet would have no server"
	}
	return "", ""
}
