package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// PolicyType names the block of a policy that applies.
//
// +kubebuilder:validation:Enum=Buffer;Counter;List;Webhook;Schedule;Chain;Wasm;Demand
type PolicyType string

// The policy types.
const (
	PolicyBuffer   PolicyType = "Buffer"
	PolicyCounter  PolicyType = "Counter"
	PolicyList     PolicyType = "List"
	PolicyWebhook  PolicyType = "Webhook"
	PolicySchedule PolicyType = "Schedule"
	PolicyChain    PolicyType = "Chain"
	PolicyWasm     PolicyType = "Wasm"
	PolicyDemand   PolicyType = "Demand"
)

// Policy is a policy of any type.
//
// +kubebuilder:validation:XValidation:rule="self.type != 'Chain' || has(self.chain) && size(self.chain) > 0",fieldPath=".chain",reason=FieldValueRequired,message="type Chain needs at least one entry"
type Policy struct {
	TimedPolicy `json:",inline"`

	// Chain applies the first entry that gives a result.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:XValidation:rule="self.all(a, !has(a.id) || a.id == '' || self.exists_one(b, has(b.id) && b.id == a.id))",message="each id must be unique"
	Chain []ChainEntry `json:"chain,omitempty"`
}

// ChainEntry is one step of a chain.
//
// +kubebuilder:validation:XValidation:rule="self.type != 'Chain'",fieldPath=".type",message="a chain cannot hold a Chain; list its entries here instead"
type ChainEntry struct {
	// ID names the entry in status. Unset, its position does.
	// +kubebuilder:validation:MaxLength=128
	ID string `json:"id,omitempty"`

	TimedPolicy `json:",inline"`
}

// TimedPolicy is a policy of any type but Chain.
//
// +kubebuilder:validation:XValidation:rule="self.type != 'Schedule' || has(self.schedule)",fieldPath=".schedule",reason=FieldValueRequired,message="type Schedule needs this block"
type TimedPolicy struct {
	BasicPolicy `json:",inline"`

	Schedule *Schedule `json:"schedule,omitempty"`
}

// BasicPolicy is a policy that holds no other.
//
// +kubebuilder:validation:XValidation:rule="self.type != 'Buffer' || has(self.buffer)",fieldPath=".buffer",reason=FieldValueRequired,message="type Buffer needs this block"
// +kubebuilder:validation:XValidation:rule="self.type != 'Counter' || has(self.counter)",fieldPath=".counter",reason=FieldValueRequired,message="type Counter needs this block"
// +kubebuilder:validation:XValidation:rule="self.type != 'List' || has(self.list)",fieldPath=".list",reason=FieldValueRequired,message="type List needs this block"
// +kubebuilder:validation:XValidation:rule="self.type != 'Webhook' || has(self.webhook)",fieldPath=".webhook",reason=FieldValueRequired,message="type Webhook needs this block"
// +kubebuilder:validation:XValidation:rule="self.type != 'Demand' || has(self.demand)",fieldPath=".demand",reason=FieldValueRequired,message="type Demand needs this block, with maxReplicas"
// +kubebuilder:validation:XValidation:rule="self.type != 'Wasm' || has(self.wasm) && has(self.wasm.from) && has(self.wasm.from.url)",fieldPath=".wasm",reason=FieldValueRequired,message="type Wasm needs this block, with from.url"
// +kubebuilder:validation:XValidation:rule="self.type != 'Wasm' || !has(self.wasm) || !has(self.wasm.hash) || size(self.wasm.hash) in [0, 64]",fieldPath=".wasm.hash",message="must be the module's SHA-256, as 64 hexadecimal digits"
type BasicPolicy struct {
	// +required
	Type    PolicyType      `json:"type"`
	Buffer  *Buffer         `json:"buffer,omitempty"`
	Counter *CapacityBuffer `json:"counter,omitempty"`
	List    *CapacityBuffer `json:"list,omitempty"`
	Webhook *Webhook        `json:"webhook,omitempty"`
	Demand  *Demand         `json:"demand,omitempty"`
	Wasm    *Wasm           `json:"wasm,omitempty"`
}

// Buffer keeps spare servers beyond the Allocated ones.
//
// +kubebuilder:validation:XValidation:rule="self.?minReplicas.orValue(0) <= self.maxReplicas",fieldPath=".minReplicas",message="must not exceed maxReplicas"
// +kubebuilder:validation:XValidation:rule="type(self.bufferSize) != int || self.bufferSize >= 1 && self.bufferSize <= self.maxReplicas",fieldPath=".bufferSize",message="must be between 1 and maxReplicas"
// +kubebuilder:validation:XValidation:rule="type(self.bufferSize) != int || self.?minReplicas.orValue(0) == 0 || self.minReplicas >= self.bufferSize",fieldPath=".minReplicas",message="must be 0 or at least bufferSize"
// +kubebuilder:validation:XValidation:rule="type(self.bufferSize) == int || self.?minReplicas.orValue(0) >= 1",fieldPath=".minReplicas",message="must be at least 1 when bufferSize is a percentage, or an idle Fleet would have no server"
type Buffer struct {
	// BufferSize is a count of servers, or 1% to 99% of the Fleet.
	// +required
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^0*[1-9][0-9]?%$`
	BufferSize intstr.IntOrString `json:"bufferSize"`
	// +kubebuilder:validation:Minimum=0
	MinReplicas int32 `json:"minReplicas,omitempty"`
	// +required
	// +kubebuilder:validation:Minimum=1
	MaxReplicas int32 `json:"maxReplicas"`
}

// CapacityBuffer keeps spare room in a counter or list, summed over the Fleet.
//
// +kubebuilder:validation:XValidation:rule="self.?minCapacity.orValue(0) <= self.maxCapacity",fieldPath=".minCapacity",message="must not exceed maxCapacity"
// +kubebuilder:validation:XValidation:rule="type(self.bufferSize) != int || self.bufferSize >= 1 && self.bufferSize <= self.maxCapacity",fieldPath=".bufferSize",message="must be between 1 and maxCapacity"
// +kubebuilder:validation:XValidation:rule="type(self.bufferSize) != int || self.?minCapacity.orValue(0) == 0 || self.minCapacity >= self.bufferSize",fieldPath=".minCapacity",message="must be 0 or at least bufferSize"
// +kubebuilder:validation:XValidation:rule="type(self.bufferSize) == int || self.?minCapacity.orValue(0) >= 1",fieldPath=".minCapacity",message="must be at least 1 when bufferSize is a percentage, or an idle Fleet would have no room"
type CapacityBuffer struct {
	// Key names a counter or list in the Fleet's template.
	// +required
	// +kubebuilder:validation:MinLength=1
	Key string `json:"key"`
	// BufferSize is an amount of room, or 1% to 99% of the capacity.
	// +required
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^0*[1-9][0-9]?%$`
	BufferSize intstr.IntOrString `json:"bufferSize"`
	// +kubebuilder:validation:Minimum=0
	MinCapacity int64 `json:"minCapacity,omitempty"`
	// +required
	// +kubebuilder:validation:Minimum=1
	MaxCapacity int64 `json:"maxCapacity"`
}

// Webhook asks an HTTP service how many replicas to run.
//
// +kubebuilder:validation:XValidation:rule="has(self.url) != has(self.service)",fieldPath=".url",message="set exactly one of url and service"
type Webhook struct {
	// +kubebuilder:validation:MaxLength=2048
	// +kubebuilder:validation:XValidation:rule="isURL(self) && self.matches('^(?i)https?://[^/]')",message="must be an http:// or https:// URL"
	URL     string   `json:"url,omitempty"`
	Service *Service `json:"service,omitempty"`
	// CABundle is the PEM to trust instead of the system's roots. It makes a service be called over HTTPS.
	CABundle []byte `json:"caBundle,omitempty"`
}

// Wasm asks a WebAssembly module, an Extism plug-in, what Webhook asks a service.
type Wasm struct {
	From WasmSource `json:"from,omitzero"`
	// Function is the export to call. Empty means "scale".
	Function string `json:"function,omitempty"`
	// Config is the plug-in's configuration.
	Config map[string]string `json:"config,omitempty"`
	// Hash is the SHA-256 that the module must have, in hexadecimal. Empty accepts any module.
	Hash string `json:"hash,omitempty"`
}

// WasmSource is where a module is fetched from, by GET.
type WasmSource struct {
	URL *Webhook `json:"url,omitempty"`
}

// Service is a Kubernetes Service that answers a webhook.
type Service struct {
	// +required
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// Namespace is "default" when empty.
	// +required
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$`
	Namespace string `json:"namespace"`
	Path      string `json:"path,omitempty"`
	// Port is 8000 when unset.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
}

// Schedule applies a policy only at certain times.
type Schedule struct {
	Between      Between      `json:"between,omitzero"`
	ActivePeriod ActivePeriod `json:"activePeriod,omitzero"`
	// +required
	// +kubebuilder:validation:XValidation:rule="self.type != 'Schedule' && self.type != 'Chain'",fieldPath=".type",message="a schedule cannot hold a Schedule or Chain; put the schedules in a Chain instead"
	Policy BasicPolicy `json:"policy"`
}

// Between bounds a schedule. Either end may be left open.
//
// +kubebuilder:validation:XValidation:rule="!has(self.start) || !has(self.end) || self.start <= self.end",fieldPath=".end",message="must not be before start"
type Between struct {
	Start metav1.Time `json:"start,omitzero"`
	End   metav1.Time `json:"end,omitzero"`
}

// ActivePeriod repeats within a schedule's bounds. Without both a start and a duration it never pauses.
type ActivePeriod struct {
	// Timezone is the IANA zone that StartCron is read in. Empty means UTC.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self == '' || !self.contains(':') && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",message="must be an IANA time zone, such as Europe/Paris"
	Timezone string `json:"timezone,omitempty"`
	// StartCron is when each period starts: minute, hour, day of month, month, day of week.
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule=`self == '' || self.matches(r'^@(yearly|annually|monthly|weekly|daily|midnight|hourly)$') || self.matches(r'^\s*(\b[0-5]?\d\b|[*?,-]|/\d+)+\s+(\b([01]?\d|2[0-3])\b|[*?,-]|/\d+)+\s+(\b(0?[1-9]|[12]\d|3[01])\b|[*?,-]|/\d+)+\s+(\b(0?[1-9]|1[0-2]|[A-Za-z]{3})\b|[*?,-]|/\d+)+\s+(\b(0?[0-6]|[A-Za-z]{3})\b|[*?,-]|/\d+)+\s*$')`,message="must be five cron fields: minute (0-59), hour (0-23), day (1-31), month (1-12), weekday (0-6); the zone goes in timezone"
	StartCron string `json:"startCron,omitempty"`
	// Duration is how long each period lasts, such as "2h45m".
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self in ['', '0'] || self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$')",message="must be a duration in h, m and s, such as 2h45m"
	Duration string `json:"duration,omitempty"`
}
