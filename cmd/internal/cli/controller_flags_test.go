package cli

import (
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/controller"
)

func controllerOptions(args ...string) (controller.Options, error) {
	var f controllerFlags
	flags := pflag.NewFlagSet("controller", pflag.ContinueOnError)
	f.register(flags)
	if err := flags.Parse(args); err != nil {
		return controller.Options{}, err
	}
	options, err := f.resolve()
	options.Namespace = "default"
	if err == nil {
		_, err = controller.New(&rest.Config{}, options)
	}
	return options, err
}

func TestControllerFlagsAsPeopleTypeThem(t *testing.T) {
	options, err := controllerOptions("--namespaces=a, b", "--additional-port-ranges=voice = 9000 - 9100, query=1-1",
		"--sidecar-pull-policy=never", "--sidecar-cpu-request=0", "--cloud-product= GKE-Autopilot", "--address-types=externalipv6, InternalIP")
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b"}, options.Namespaces)
	assert.Equal(t, map[string]controller.PortRange{
		"default": {Min: 7000, Max: 8000}, "voice": {Min: 9000, Max: 9100}, "query": {Min: 1, Max: 1},
	}, options.PortRanges)
	assert.Equal(t, "gke-autopilot", options.CloudProduct)
	assert.Len(t, options.AddressTypes, 2)
	assert.EqualValues(t, "Never", options.Sidecar.PullPolicy)
	assert.Empty(t, options.Sidecar.Resources.Requests)
}

func TestBadControllerFlags(t *testing.T) {
	for arg, want := range map[string]string{
		"--min-port=9000":                       `port range "default" is 9000-8000`,
		"--max-port=65536":                      "within 1-65535",
		"--additional-port-ranges=voice=9000":   "write it as voice=9000-9100",
		"--additional-port-ranges=default=1-2":  `already a range "default"`,
		"--namespaces=Games":                    `namespace "Games" is not a valid name`,
		"--namespace-selector=games=true":       "name at least one",
		"--namespace-objects={}":                "give a JSON array",
		`--namespace-objects=[{"kind":"Role"}]`: "give a namespace selector",
		"--sidecar-image=":                      "sidecar image",
		"--sidecar-pull-policy=sometimes":       "use Always, IfNotPresent or Never",
		"--sidecar-cpu-limit=10m":               "request 30m is above its limit 10m",
		"--sidecar-memory-limit=32MB":           "such as 30m or 32Mi",
		"--sidecar-run-as-user=0":               "other than root's",
		"--leaving-node-taints=a,b:NoSchedule":  `--leaving-node-taints: "b:NoSchedule" has a value or an effect`,
		"--cloud-product=auto":                  "use generic or gke-autopilot",
		"--address-types=PublicIP":              `address type "PublicIP" is unknown`,
		"--node-grace=-1s":                      "cannot be negative",
		"--lease-duration=1500ms":               "whole number of seconds",
	} {
		_, err := controllerOptions(arg)
		assert.ErrorContains(t, err, want, arg)
	}
}
