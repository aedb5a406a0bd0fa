package local

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// behaviour is how an API server answers: with a status, or with an error.
type behaviour func(*http.Request) (int, error)

func answers(code int) behaviour { return func(*http.Request) (int, error) { return code, nil } }

func frozen(request *http.Request) (int, error) {
	<-request.Context().Done()
	return 0, request.Context().Err()
}

// except answers 200 to the requests for one path and query, and treats the rest as given.
func except(uri string, rest behaviour) behaviour {
	return func(request *http.Request) (int, error) {
		if request.URL.Path == uri || request.URL.RequestURI() == uri {
			return http.StatusOK, nil
		}
		return rest(request)
	}
}

// monitored is an APIServer that runs against a behaviour, which starts healthy. Use it inside a bubble.
type monitored struct {
	*APIServer
	client    *http.Client
	behaviour atomic.Pointer[behaviour]
	probes    atomic.Int32
}

func (m *monitored) RoundTrip(request *http.Request) (*http.Response, error) {
	code, err := (*m.behaviour.Load())(request)
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: code, Body: http.NoBody}, nil
}

func (m *monitored) get(ctx context.Context, uri string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test"+uri, http.NoBody)
	if err != nil {
		return err
	}
	response, err := m.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(http.StatusText(response.StatusCode))
	}
	return nil
}

func monitor(t *testing.T) *monitored {
	m := &monitored{}
	m.behaviour.Store(new(answers(http.StatusOK)))
	apiServer, config, err := NewAPIServer(&rest.Config{Host: "https://api.test", Transport: m}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	m.APIServer = apiServer
	m.client, err = rest.HTTPClientFor(config)
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(t, m.Run(t.Context(), func(ctx context.Context) error {
			m.probes.Add(1)
			return m.get(ctx, "/probe")
		}))
	})
	t.Cleanup(running.Wait)
	return m
}

func TestWhatCountsAsADeadAPIServer(t *testing.T) {
	slow := func(request *http.Request) (int, error) {
		select {
		case <-time.After(2 * time.Second):
			return http.StatusOK, nil
		case <-request.Context().Done():
			return frozen(request)
		}
	}
	for name, tc := range map[string]struct {
		behaviour behaviour
		// traffic, if set, is asked for four times a second.
		traffic, fault string
	}{
		"frozen":                     {behaviour: frozen, fault: "stopped answering"},
		"gone":                       {behaviour: func(*http.Request) (int, error) { return 0, errors.New("refused") }, fault: "refused"},
		"gone behind a balancer":     {behaviour: answers(http.StatusBadGateway), fault: "Bad Gateway"},
		"serving only watches":       {behaviour: except("/x?watch=true", frozen), traffic: "/x?watch=true", fault: "stopped answering"},
		"shedding load":              {behaviour: answers(http.StatusTooManyRequests)},
		"slow":                       {behaviour: slow},
		"queueing all but its check": {behaviour: except("/readyz", frozen)},
		"serving other requests":     {behaviour: except("/x", frozen), traffic: "/x"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := monitor(t)
				time.Sleep(3*time.Second + apiTick/2) // just after a probe, which is the worst moment
				m.behaviour.Store(&tc.behaviour)
				for began := time.Now(); time.Since(began) < 20*time.Second; time.Sleep(apiTick) {
					if tc.traffic != "" {
						require.NoError(t, m.get(t.Context(), tc.traffic))
					}
					if tc.fault == "" {
						require.Empty(t, m.Fault())
					} else if time.Since(began) >= 3500*time.Millisecond {
						require.Contains(t, m.Fault(), tc.fault)
					}
				}
				m.behaviour.Store(new(answers(http.StatusOK)))
				time.Sleep(time.Second)
				assert.Empty(t, m.Fault())
			})
		})
	}
}

func TestOnlyAnIdleReplicaProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := monitor(t)
		time.Sleep(10*time.Second + apiTick/2)
		assert.EqualValues(t, 10, m.probes.Load())
		for range 20 {
			require.NoError(t, m.get(t.Context(), "/x"))
			time.Sleep(2 * apiTick)
		}
		assert.EqualValues(t, 10, m.probes.Load())
	})
}
