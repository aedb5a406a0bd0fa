package ticks

import (
	"context"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTicksAreAPeriodApartEvenAfterADelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, ticks := time.Now(), Every(t.Context(), time.Second)
		for range 3 {
			<-ticks
		}
		assert.Equal(t, 3*time.Second, time.Since(began))

		time.Sleep(10999 * time.Millisecond)
		<-ticks
		late := time.Now()
		<-ticks
		assert.Equal(t, time.Second, time.Since(late))
	})
}

// A time.Ticker ticks about once for each busy goroutine before the answer is read.
func TestTicksDoNotOvertakeAnAnswerInABusyProcess(t *testing.T) {
	const busy = 40
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer socket.Close()

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var count atomic.Int32
	running.Go(func() {
		for ticks := Every(ctx, time.Millisecond); ; count.Add(1) {
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
		}
	})
	for range busy {
		running.Go(func() {
			for ctx.Err() == nil {
				continue
			}
		})
	}
	before := make(chan int32, 1)
	running.Go(func() {
		runtime.Gosched() // so that the reader is waiting
		before <- count.Load()
		_, err := socket.WriteTo([]byte("answer"), socket.LocalAddr())
		assert.NoError(t, err)
	})
	_, _, err = socket.ReadFrom(make([]byte, 16))
	require.NoError(t, err)
	assert.Less(t, count.Load()-<-before, int32(5))
}
