package logging

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// gate is a log that takes nothing until it is opened.
type gate struct {
	open chan struct{}
	text bytes.Buffer
}

func (g *gate) Write(p []byte) (int, error) {
	<-g.open
	return g.text.Write(p)
}

func TestABlockedLogDropsBulkFirstAndSaysSo(t *testing.T) {
	out := &gate{open: make(chan struct{})}
	queue := NewQueue(out)
	const sent = 8000
	for i := range sent {
		_, _ = fmt.Fprintf(queue.Bulk(), "bulk %04d %s\n", i, strings.Repeat("x", 1000))
	}
	log, err := NewTo(queue, "info")
	require.NoError(t, err)
	log.Warn("a link is down")
	queue.Flush(time.Millisecond) // gives up
	dropped := queue.Dropped()
	require.Positive(t, dropped)

	close(out.open)
	queue.Flush(time.Minute)
	text := out.text.String()
	require.EqualValues(t, sent, int64(strings.Count(text, "bulk "))+dropped)
	require.Contains(t, text, "a link is down")
	require.Contains(t, text, DroppedMessage)
	require.True(t, strings.HasPrefix(text, "bulk 0000"))
}

func TestFailedWritesCount(t *testing.T) {
	reader, writer := io.Pipe()
	require.NoError(t, reader.Close())
	queue := NewQueue(writer)
	_, _ = io.WriteString(queue, "one\n")
	_, _ = io.WriteString(queue.Bulk(), "two\n")
	queue.Flush(time.Minute)
	require.EqualValues(t, 2, queue.Dropped())
}

func TestQuotedObjectsLoseTheirBrace(t *testing.T) {
	var out bytes.Buffer
	queue := NewQueue(&out)
	log, err := NewTo(queue, "info")
	require.NoError(t, err)
	log.Info("refused", "a", `{"x":1}`, "b", "{ \n\"x\":1}", "c", map[string]string{"kept": "{name}"})
	queue.Flush(time.Minute)
	require.Contains(t, out.String(), `"a":"(\"x\":1}","b":"( \n\"x\":1}","c":{"kept":"{name}"}`)
}
