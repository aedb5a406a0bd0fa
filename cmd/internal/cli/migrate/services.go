package migrate

import (
	"maps"
	"slices"
)

// The allocator's Pod ports in the chart, and where those go that Agones's ports displace.
const (
	apiPort   = 8443
	sparePort = 8460
)

var (
	otherPorts       = map[string]int{"aggregated": 8444, "health": 8445, "gossip": 8446, "replica": 8447, "console": 8452}
	unallocatedCodes = []int{200, 400, 401, 403, 404, 409, 429, 499, 500, 501, 503, 504}
)

const allocatorService = "agones.allocator.service."

func (c *converter) allocator(fresh bool) {
	if c.take("agones.allocator.install", boolean) == false {
		c.note("agones.allocator.install", "Billet always runs its allocator, which also serves GameServerAllocation")
	}
	c.flag("agones.allocator.remoteAllocationTimeout", "allocator", "remote-allocation-timeout", duration)
	c.flag("agones.allocator.totalRemoteAllocationTimeout", "allocator", "total-remote-allocation-timeout", duration)
	if code, set := c.take(allocatorService+"http.unallocatedStatusCode", count).(int); slices.Contains(unallocatedCodes, code) {
		c.set("allocator.unallocatedStatusCode", code)
	} else if set {
		c.note(allocatorService+"http.unallocatedStatusCode", "no gRPC code has this HTTP status; choose one of %v", unallocatedCodes)
	}

	// The main port serves gRPC, and REST too unless that has its own.
	main, rest := c.allocatorPort("grpc"), c.allocatorPort("http")
	split := main.enabled && rest.enabled && main.port != rest.port
	switch {
	case !split && rest.enabled:
		if main.enabled && main.target != rest.target {
			c.note(allocatorService+"grpc.targetPort", "gRPC and REST share the Service's port, so both are served on http.targetPort")
		}
		main = rest
	case split && main.target == rest.target && fresh:
		rest.target = freePort(main.target)
	case split && main.target == rest.target:
		split = false // Agones's Service sends both to the one port
	}
	targets := []int{main.target}
	if main.target != apiPort {
		c.set("allocator.ports.api", main.target)
	}
	if main.port != 443 {
		c.set("allocator.service.port", main.port)
	}
	if split {
		targets = append(targets, rest.target)
		c.set("allocator.ports.rest", rest.target)
		c.set("allocator.service.rest.port", rest.port)
	}
	for _, name := range slices.Sorted(maps.Keys(otherPorts)) {
		if slices.Contains(targets, otherPorts[name]) {
			moved := freePort(targets...)
			targets = append(targets, moved)
			c.set("allocator.ports."+name, moved)
		}
	}

	c.service(allocatorService, "allocator.service.", fresh)
	if fresh {
		c.servicePort(main.path, "allocator.service.")
		if split {
			c.servicePort(rest.path, "allocator.service.rest.")
		}
	}
}

func freePort(taken ...int) int {
	free := sparePort
	for slices.Contains(taken, free) {
		free++
	}
	return free
}

type protocolPort struct {
	path         string
	enabled      bool
	port, target int
}

func (c *converter) allocatorPort(protocol string) protocolPort {
	path := allocatorService + protocol + "."
	p := protocolPort{path: path, enabled: takeOr(c, path+"enabled", boolean, true)}
	p.port, p.target = takeOr(c, path+"port", port, 443), takeOr(c, path+"targetPort", port, apiPort)
	if !p.enabled {
		c.note(path+"enabled", "Billet always serves both gRPC and REST, to the same callers")
	}
	if p.target < 1024 {
		c.note(path+"targetPort", "Billet does not listen below port 1024; point the Service at %d", apiPort)
		p.target = apiPort
	}
	return p
}

func (c *converter) ping(fresh bool) {
	if c.take("agones.ping.install", boolean) == false {
		c.set("ping.replicas", 0)
	}
	c.flag("agones.ping.http.response", "ping", "http-response", text)
	c.flag("agones.ping.udp.rateLimit", "ping", "udp-rate-limit", count)
	for _, protocol := range []string{"http", "udp"} {
		from, to := "agones.ping."+protocol+".", "ping."+protocol+"Service."
		c.move(from+"port", to+"port", port)
		exposed := takeOr(c, from+"expose", boolean, true)
		if c.service(from, to, fresh && exposed); fresh && exposed {
			c.servicePort(from, to)
		}
	}
}

// service leaves the settings behind unless the Service is to replace Agones's: two cannot share a name, an address or a node port.
func (c *converter) service(from, to string, replaces bool) {
	if !replaces {
		c.set(to+"type", "ClusterIP")
		return
	}
	c.move(from+"name", to+"name", label)
	c.move(from+"serviceType", to+"type", oneOf("LoadBalancer", "NodePort", "ClusterIP"))
	c.move(from+"annotations", to+"annotations", texts)
	c.move(from+"clusterIP", to+"clusterIP", clusterIP)
	c.move(from+"ipFamilyPolicy", to+"ipFamilyPolicy", oneOf("SingleStack", "PreferDualStack", "RequireDualStack"))
	c.move(from+"ipFamilies", to+"ipFamilies", setOf(oneOf("IPv4", "IPv6"), 0, 2))
	c.move(from+"loadBalancerClass", to+"loadBalancerClass", text)
	c.move(from+"loadBalancerIP", to+"loadBalancerIP", text)
	c.move(from+"loadBalancerSourceRanges", to+"loadBalancerSourceRanges", listOf(text))
	c.move(from+"externalTrafficPolicy", to+"externalTrafficPolicy", oneOf("Cluster", "Local"))
}

func (c *converter) servicePort(from, to string) {
	c.move(from+"appProtocol", to+"appProtocol", matching(`[-A-Za-z0-9_./]{1,317}`, "a protocol's name, such as https"))
	if nodePort := c.take(from+"nodePort", integer(0, 65535)); nodePort != 0 { // Agones's 0 means any
		c.set(to+"nodePort", nodePort)
	}
}
