package migrate

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

var webURL = regexp.MustCompile(`^(?i)https?://[^/]`)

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
	if w := basic.Webhook; w != nil {
		faults = append(faults, webhookFaults(path+".webhook", w)...)
	}
	if w := basic.Wasm; w != nil && w.From.URL != nil {
		faults = append(faults, webhookFaults(path+".wasm.from.url", w.From.URL)...)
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

func webhookFaults(path string, webhook *autoscalingv1.Webhook) []string {
	switch {
	case (webhook.URL == "") == (webhook.Service == nil):
		return []string{path + ": has both url and service, or neither; set exactly one"}
	case webhook.URL != "" && !webURL.MatchString(webhook.URL):
		return []string{path + ".url: is not a URL; start it with http:// or https://"}
	}
	return nil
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
