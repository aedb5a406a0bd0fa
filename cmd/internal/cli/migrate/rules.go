package migrate

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// policyFaults applies those CEL rules of the FleetAutoscaler CRD that a policy stored by Agones can break.
func policyFaults(path string, timed *autoscalingv1.TimedPolicy) (faults []string) {
	basic := &timed.BasicPolicy
	if schedule := timed.Schedule; timed.Type == autoscalingv1.PolicySchedule && schedule != nil {
		path, basic = path+".schedule", &schedule.Policy
		if strings.HasPrefix(schedule.ActivePeriod.StartCron, "@every") {
			faults = append(faults, path+".activePeriod.startCron: cannot be @every; write five cron fields")
		}
		if strings.ContainsAny(schedule.ActivePeriod.Duration, "+-") {
			faults = append(faults, path+".activePeriod.duration: cannot have a sign; write it as 2h45m")
		}
		path += ".policy"
	}
	if b := basic.Buffer; b != nil {
		faults = append(faults, bufferFaults(path+".buffer", "Replicas", b.BufferSize, int64(b.MinReplicas), int64(b.MaxReplicas))...)
	}
	if b := basic.Counter; b != nil {
		faults = append(faults, bufferFaults(path+".counter", "Capacity", b.BufferSize, b.MinCapacity, b.MaxCapacity)...)
	}
	if b := basic.List; b != nil {
		faults = append(faults, bufferFaults(path+".list", "Capacity", b.BufferSize, b.MinCapacity, b.MaxCapacity)...)
	}
	return faults
}

func bufferFaults(path, unit string, size intstr.IntOrString, least, most int64) []string {
	switch amount, isAmount := int64(size.IntVal), size.Type == intstr.Int; {
	case least > most:
		return []string{path + ".min" + unit + ": exceeds max" + unit + "; lower it"}
	case isAmount && (amount < 1 || amount > most):
		return []string{path + ".bufferSize: is out of bounds; set it between 1 and max" + unit}
	case isAmount && least != 0 && least < amount:
		return []string{path + ".min" + unit + ": is below bufferSize; remove it, since the buffer is the minimum already"}
	case !isAmount && least < 1:
		return []string{path + ".min" + unit + ": is needed when bufferSize is a percentage; set it to at least 1"}
	}
	return nil
}
