package migrate

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/billet-project/billet/controller"
)

// Settings are those of Billet's values that decide whether a migration works.
type Settings struct {
	ClusterName         string            `json:"clusterName"`
	GameNamespaces      []string          `json:"gameNamespaces"`
	GameNamespaceLabels map[string]string `json:"gameNamespaceLabels"`
	Image               struct {
		PullSecrets []string `json:"pullSecrets"`
	} `json:"image"`
	TLS struct {
		Mode            string   `json:"mode"`
		Secret          string   `json:"secret"`
		ClientCASecrets []string `json:"clientCASecrets"`
	} `json:"tls"`
	Allocator struct {
		Ports struct {
			API  int `json:"api"`
			REST int `json:"rest"`
		} `json:"ports"`
		UnallocatedStatusCode int `json:"unallocatedStatusCode"`
	} `json:"allocator"`
	GameServers struct {
		MinPort                       int32                        `json:"minPort"`
		MaxPort                       int32                        `json:"maxPort"`
		AdditionalPortRanges          map[string][2]int32          `json:"additionalPortRanges"`
		CloudProduct                  string                       `json:"cloudProduct"`
		AccountName                   string                       `json:"accountName"`
		AccountAnnotations            map[string]string            `json:"accountAnnotations"`
		AccountAnnotationsByNamespace map[string]map[string]string `json:"accountAnnotationsByNamespace"`
	} `json:"gameServers"`
	AggregatedAPI struct {
		Enabled bool `json:"enabled"`
	} `json:"aggregatedAPI"`
}

// ReadSettings lays Billet's values over the chart's defaults. It leaves the rest of them for Helm to check.
func ReadSettings(values Values) (*Settings, error) {
	if values["agones"] != nil || values["gameservers"] != nil {
		return nil, errors.New("these are Agones's values; convert them with `billet migrate values`")
	}
	s := &Settings{GameNamespaces: []string{"default"}}
	s.TLS.Mode, s.Allocator.Ports.API, s.Allocator.UnallocatedStatusCode = "mutual", apiPort, 429
	s.GameServers.MinPort, s.GameServers.MaxPort, s.GameServers.AccountName = 7000, 8000, "agones-sdk"
	encoded, err := json.Marshal(values)
	if err == nil {
		err = json.Unmarshal(encoded, s)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s: cannot be this %s; see the chart's values.yaml", mistyped.Field, mistyped.Value)
	}
	return s, err
}

// controller is how the chart would configure it.
func (s *Settings) controller() controller.Options {
	options := controller.DefaultOptions()
	options.CloudProduct = s.GameServers.CloudProduct
	options.PortRanges["default"] = controller.PortRange{Min: s.GameServers.MinPort, Max: s.GameServers.MaxPort}
	for name, ends := range s.GameServers.AdditionalPortRanges {
		options.PortRanges[name] = controller.PortRange{Min: ends[0], Max: ends[1]}
	}
	return options
}
