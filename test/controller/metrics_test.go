package controller_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/ports"
)

func fetch(port int, path string) (string, error) {
	response, err := http.Get("http://" + ports.Addr(port) + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), errors.Join(err, expect(response.StatusCode, http.StatusOK))
}

// requireMetrics checks a controller that has added the third of a Fleet's three servers, and then deletes the Fleet.
func (w *world) requireMetrics(port int) {
	w.allocate(1)
	w.await("the metrics", func() error {
		text, err := fetch(port, "/metrics")
		for _, line := range []string{
			`agones_gameservers_count{fleet_name="game",namespace="NS",type="Ready"} 2`,
			`agones_gameservers_count{fleet_name="game",namespace="NS",type="Starting"} 0`,
			`agones_gameservers_total{fleet_name="game",namespace="NS",type="Ready"} 1`,
			`agones_gameserver_state_duration_bucket{fleet_name="game",namespace="NS",type="Scheduled",le="16384"} 1`,
			`agones_gameserver_creation_duration_count{fleet_name="none",name="1",namespace="",type="none"} 1`,
			`agones_fleets_replicas_count{name="game",namespace="NS",type="allocated"} 1`,
			`agones_fleet_rollout_percent{name="game",namespace="NS",type="current_replicas"} 3`,
			`agones_nodes_count{empty="false"}`,
			`agones_k8s_client_workqueue_items_total{queue_name="gameserver"}`,
			`agones_k8s_client_http_request_total{`,
		} {
			if line = strings.ReplaceAll(line, "NS", w.namespace); !strings.Contains(text, line) {
				err = errors.Join(err, fmt.Errorf("there is no %s", line))
			}
		}
		return err
	})
	require.NoError(w, w.api.Delete(w.Context(), w.fleet()))
	w.await("its series to vanish", func() error {
		text, err := fetch(port, "/metrics")
		return errors.Join(err, expect(strings.Contains(text, "agones_fleets_replicas_count{"), false))
	})
}
