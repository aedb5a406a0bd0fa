package migrate

import (
	"regexp"
	"slices"
)

type reason struct {
	path *regexp.Regexp
	why  string
}

func because(path, why string) reason { return reason{regexp.MustCompile("^(" + path + ")$"), why} }

const component = `agones\.(allocator|controller|ping)\.`

// reasons say why a value that no rule took has no place in Billet's chart. The first match counts.
var reasons = []reason{
	because(`agones\.(agones|gameservers)`, "these look like a parent chart's values; give only what is under `agones`"),
	because(`agones\.featureGates`, "Billet has no feature gates; `billet migrate check` finds what your Fleets use and it lacks"),
	because(`agones\.image\.\w+\.(pullPolicy|alwaysPull)`, "one image.pullPolicy serves every image, and it is the controller's"),
	because(`agones\.image\.(registry|tag|\w+\.(name|tag))`, "names Agones's images; Billet's are set by image.registry and image.tag"),
	because(`agones\.metrics\.stackdriver\w*`, "Billet has no Stackdriver exporter; scrape it with Prometheus"),
	because(`agones\.metrics\.prometheus\w*|agones\.allocator\.serviceMetrics`, "metrics are always served, by the Service billet-metrics"),
	because(`agones\.registerApiService`, "GameServerAllocation is opt-in; set aggregatedAPI.enabled in the controller step if you use it"),
	because(`agones\.extensions`, "Billet has no such component: it needs no webhook, and the allocator serves GameServerAllocation"),
	because(`agones\.registerWebhooks|agones\.controller\.(\w+Webhook|allocationApiService|generateTLS|tls\w+|disableSecret|customCert\w+)`,
		"Billet has no webhook, so the controller needs no certificate"),
	because(`agones\.allocator\.(generate(Client)?TLS|tlsCert|tlsKey|clientCAs|disableSecretCreation)`,
		"Billet's chart makes no Secret; it reads allocator-tls and allocator-client-ca as they are"),
	because(`agones\.(rbacEnabled|registerServiceAccounts)`, "Billet's chart always makes its accounts and roles"),
	because(`agones\.crds`, "the chart's mode decides whether it installs the CRDs, and it never deletes them or any server"),
	because(`agones\.createPriorityClass`, "Billet's chart makes no priority class; name one in pod.priorityClassName"),
	because(`agones\.serviceaccount\.(allocator|controller)\.name`,
		"Agones's account has that name until you delete it; then set the component's serviceAccount.name, or pass --fresh"),
	because(`agones\.allocator\.service\.(http|grpc)\.portName`, "the ports of Billet's Service are named api and rest"),
	because(`agones\.(allocator\.service|ping\.(http|udp))\.(name|serviceType|annotations|clusterIP|ipFamil\w+|loadBalancer\w+|`+
		`externalTrafficPolicy|((http|grpc)\.)?(nodePort|appProtocol))`,
		"stays on Agones's Service, which the migration keeps; --fresh carries it over for each port that Billet's Service exposes"),
	because(component+`(healthCheck|readiness|http\.port)`, "Billet's probes are fixed, on each component's ports.health"),
	because(component+`(pdb|updateStrategy|safeToEvict)`, "each component has a disruption budget, and is replaced one Pod at a time"),
	because(component+`allocationBatchWaitTime`, "requests are served at once, with no batch to wait for"),
	because(`agones\.controller\.persistentLogs\w*`, "Billet logs only to its standard streams"),
	because(`agones\.controller\.(numWorkers|max\w+)`, "Billet's controller paces itself; `billet controller --help` has its own flags"),
	because(`gameservers\.(podPreserveUnknownFields|selectableFields)`, "Billet's CRDs are fixed, and a Pod template takes no unknown field"),
	because(`helm`, "Billet's `helm test` is always there, and runs `billet doctor`"),
}

func reasonFor(path string) string {
	if i := slices.IndexFunc(reasons, func(r reason) bool { return r.path.MatchString(path) }); i >= 0 {
		return reasons[i].why
	}
	return ""
}
