package sidecar_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/test/sidecar/rig"
)

// BenchmarkReady times the SDK's Ready call until another process's watch shows Ready, beside one bare update.
func BenchmarkReady(b *testing.B) {
	g, _ := startProcess(b)
	server := g.Get()
	watch, err := g.Admin.Watch(b.Context(), &agonesv1.GameServerList{}, client.InNamespace(g.Namespace),
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: server.ResourceVersion}})
	require.NoError(b, err)
	defer watch.Stop()

	var writes, readies []time.Duration
	for b.Loop() {
		server = g.Get()
		rig.Claim(server)
		began := time.Now()
		require.NoError(b, g.Admin.Update(b.Context(), server))
		writes = append(writes, time.Since(began))
		g.seesState(agonesv1.StateAllocated)

		began = time.Now()
		g.ready()
		for server.Status.State != agonesv1.StateReady {
			var isServer bool
			server, isServer = (<-watch.ResultChan()).Object.(*agonesv1.GameServer)
			require.True(b, isServer, "the watch ended")
		}
		readies = append(readies, time.Since(began))
		g.seesState(agonesv1.StateReady)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMillis(readies), "ready-ms")
	b.ReportMetric(medianMillis(writes), "write-ms")
	b.ReportMetric(medianMillis(readies)/medianMillis(writes), "ready/write")
}

func medianMillis(samples []time.Duration) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2].Seconds() * 1000
}

// BenchmarkMemory reports the real process's resident memory: idle, and at its peak over the matches played.
func BenchmarkMemory(b *testing.B) {
	g, process := startProcess(b)
	idle := process.MiB("VmRSS")
	for match := 0; b.Loop(); match++ {
		playMatch(g, process, match)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(idle, "idle-MiB")
	b.ReportMetric(process.MiB("VmHWM"), "peak-MiB")
	b.ReportMetric(process.MiB("RssAnon"), "private-MiB")
}
