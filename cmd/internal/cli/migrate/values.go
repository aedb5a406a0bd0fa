package migrate

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// Target says what Agones's values cannot.
type Target struct {
	ClusterName, Registry string
	// Fresh is for a cluster with no Agones. Otherwise Agones's Services and accounts are still there, with their names and addresses.
	Fresh bool
}

var (
	clusterName = matching(`[A-Za-z0-9]([-A-Za-z0-9_. ]{0,62}[A-Za-z0-9])?`, "up to 64 letters, digits, dashes, underscores and dots")
	registry    = matching(`[A-Za-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*/?`, "a host and path, such as registry.example.com/billet")
)

// Check refuses what the chart would.
func (t Target) Check() error {
	if _, err := clusterName(t.ClusterName); err != nil && t.ClusterName != "" {
		return fmt.Errorf("--cluster-name %w", err)
	}
	if _, err := registry(t.Registry); err != nil && t.Registry != "" {
		return fmt.Errorf("--registry %w", err)
	}
	return nil
}

// Convert turns the values of Agones's chart into those of Billet's. Each one that is set is either carried over or noted.
func Convert(agones Values, target Target) (Values, []Note, error) {
	c := &converter{from: runtime.DeepCopyJSON(agones), to: Values{}}
	if _, ours := agones["clusterName"]; ours {
		return nil, nil, errors.New("clusterName: these are Billet's values already; give Agones's")
	}
	c.require("clusterName", "--cluster-name", target.ClusterName)
	c.require("image.registry", "--registry", target.Registry)
	c.gameServers()
	c.components(target.Fresh)
	c.placement()
	c.logLevel()
	c.tls(target.Fresh)
	c.allocator(target.Fresh)
	c.ping(target.Fresh)
	c.move("agones.metrics.serviceMonitor.enabled", "serviceMonitor.enabled", boolean)
	c.move("agones.metrics.serviceMonitor.interval", "serviceMonitor.interval", matching(`([0-9]+(ms|s|m|h))+`, "a duration, such as 30s"))
	c.noteRest("", c.from)
	return c.to, c.notes, errors.Join(c.mistakes...)
}

func (c *converter) require(path, flag, value string) {
	if value == "" {
		c.note(path, "Billet needs it, and Agones's values do not say; add it, or pass %s", flag)
		return
	}
	c.set(path, strings.TrimSpace(value))
}

func (c *converter) gameServers() {
	c.set("gameNamespaces", takeOr(c, "gameservers.namespaces", setOf(label, 1, 200), []any{"default"}))
	low, high := takeOr(c, "gameservers.minPort", port, 7000), takeOr(c, "gameservers.maxPort", port, 8000)
	if low > high {
		c.mistakes = append(c.mistakes, fmt.Errorf("gameservers.minPort: %d is above maxPort, %d; put the lower port first", low, high))
	}
	c.set("gameServers.minPort", low)
	c.set("gameServers.maxPort", high)
	rangeName := matching(`[A-Za-z0-9_.-]+`, "made of letters, digits, dashes, underscores and dots")
	ranges := takeOr(c, "gameservers.additionalPortRanges", keyedBy(rangeName, portRange), Values{})
	if ranges["default"] != nil {
		delete(ranges, "default")
		c.note("gameservers.additionalPortRanges.default", "that range is set by gameServers.minPort and maxPort")
	}
	c.set("gameServers.additionalPortRanges", ranges)
	if product := c.take("agones.cloudProduct", oneOf("auto", "generic", "gke-autopilot")); product == "auto" {
		c.note("agones.cloudProduct", "Billet detects no platform; on GKE Autopilot, set gameServers.cloudProduct to gke-autopilot")
	} else {
		c.set("gameServers.cloudProduct", product)
	}
	if takeOr(c, "gameservers.lists.maxItems", count, 1000) != 1000 {
		c.note("gameservers.lists.maxItems", "a list holds at most 1,000 values, and that cannot be changed")
	}
	for _, resource := range []string{"cpu", "memory"} {
		c.move("agones.image.sdk."+resource+"Request", "gameServers.sidecarResources.requests."+resource, quantity)
		c.move("agones.image.sdk."+resource+"Limit", "gameServers.sidecarResources.limits."+resource, quantity)
	}
	if name := c.take("agones.serviceaccount.sdk.name", label); name == "default" {
		c.note("agones.serviceaccount.sdk.name", "the sidecars need an account of their own, so new Pods will run as agones-sdk")
	} else {
		c.set("gameServers.accountName", name)
	}
	c.move("agones.serviceaccount.sdk.annotations", "gameServers.accountAnnotationsByNamespace", keyedBy(label, texts))
	for _, image := range []string{"controller", "extensions", "allocator", "ping", "sdk"} {
		c.add("image.pullSecrets", c.take("agones.image."+image+".pullSecret", objectName))
	}
	c.move("agones.image.controller.pullPolicy", "image.pullPolicy", oneOf("Always", "IfNotPresent", "Never"))
}

func (c *converter) components(fresh bool) {
	for _, name := range []string{"allocator", "controller", "ping"} {
		from := "agones." + name + "."
		if replicas := c.take(from+"replicas", integer(0, 100)); replicas == 0 && name != "ping" {
			c.note(from+"replicas", "is 0, which would serve nobody; Billet's default is used")
		} else {
			c.set(name+".replicas", replicas)
		}
		c.move(from+"resources", name+".resources", object)
		c.move(from+"tolerations", name+".pod.tolerations", objects)
		for _, key := range []string{"nodeSelector", "labels", "annotations"} {
			c.move(from+key, name+".pod."+key, texts)
		}
		c.movePlacement(from+"affinity", name+".pod.affinity", object)
		c.movePlacement(from+"topologySpreadConstraints", name+".pod.topologySpreadConstraints", objects)
		if name == "ping" {
			continue
		}
		c.flag(from+"apiServerQPS", name, "api-server-qps", count)
		c.flag(from+"apiServerQPSBurst", name, "api-server-qps-burst", count)
		account := "agones.serviceaccount." + name
		annotations := takeOr(c, account+".annotations", texts, Values{})
		c.set(name+".serviceAccount.annotations", annotations)
		if fresh {
			c.move(account+".name", name+".serviceAccount.name", label)
		} else if len(annotations) > 0 {
			c.note(account+".annotations", "carried over, to the account billet-%s; let your cloud trust that name too", name)
		}
	}
}

func (c *converter) movePlacement(from, to string, as kind) {
	value := c.take(from, as)
	if c.set(to, value); strings.Contains(fmt.Sprint(value), "labelSelector") {
		c.note(from, "carried over, but it selects Pods by label; Billet's have app.kubernetes.io/name and app.kubernetes.io/component")
	}
}

func (c *converter) placement() {
	if class := c.take("agones.priorityClassName", objectName); class == "agones-system" {
		c.note("agones.priorityClassName", "that class is deleted with Agones's leftovers; create your own, and set pod.priorityClassName")
	} else if class != nil {
		c.set("pod.priorityClassName", class)
		c.note("agones.priorityClassName", "carried over, but Billet's chart makes no priority class; see that this one stays")
	}
	if c.take("agones.requireDedicatedNodes", boolean) == true {
		dedicated := Values{"key": "agones.dev/agones-system", "operator": "Exists"}
		c.set("pod.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms",
			[]any{Values{"matchExpressions": []any{dedicated}}})
	}
}

func (c *converter) logLevel() {
	levels := map[any]string{"trace": "debug", "debug": "debug", "info": "info", "warn": "warn", "warning": "warn"}
	chosen := ""
	for _, path := range []string{"agones.controller.logLevel", "agones.allocator.logLevel"} {
		given := c.take(path, oneOf("trace", "debug", "info", "warn", "warning", "error", "fatal", "panic"))
		level, known := levels[given]
		if !known {
			level = "error"
		}
		switch {
		case given == nil:
		case chosen == "":
			chosen = level
			c.set("logLevel", level)
		case level != chosen:
			c.note(path, "one logLevel serves every component, and it is the controller's")
		}
	}
}

func (c *converter) tls(fresh bool) {
	cleartext, anyone := c.take("agones.allocator.disableTLS", boolean) == true, c.take("agones.allocator.disableMTLS", boolean) == true
	switch {
	case cleartext:
		c.set("tls.mode", "none")
		return
	case anyone:
		c.set("tls.mode", "server")
	default:
		c.add("tls.clientCASecrets", "allocator-client-ca")
	}
	c.set("tls.secret", "allocator-tls")
	if fresh {
		c.note("tls", "Billet's chart makes no certificate; create the Secrets named here first, or remove them and use `billet trust`")
	}
}
