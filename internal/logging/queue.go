package logging

import (
	"bytes"
	"io"
	"log/slog"
	"regexp"
	"sync"
	"time"
)

// DroppedMessage is the "msg" of the line that stands for those that a Queue dropped.
const DroppedMessage = "log lines were dropped, since standard error is read too slowly"

const (
	queueSize = 4 << 20
	// bulkSize is the part of the queue that routine lines may fill, so that they never crowd out a warning.
	bulkSize = 3 << 20
	// writePause lets lines gather. A system call for each would cost more than making them.
	writePause = 10 * time.Millisecond
)

// Queue stands between a process and its log, so that a log that is slow or blocked holds nothing up.
// Each Write is one whole line, which is dropped and counted if the queue is full.
type Queue struct {
	out  io.Writer
	wake chan struct{}

	mu      sync.Mutex
	pending []byte
	// written is closed once what is pending has been written. It is made when someone waits.
	written chan struct{}
	dropped int64
}

// NewQueue writes to out for as long as the process lives.
func NewQueue(out io.Writer) *Queue {
	q := &Queue{out: out, wake: make(chan struct{}, 1)}
	go q.run()
	return q
}

// quotedObject is the start of a JSON object inside a JSON string.
var quotedObject = regexp.MustCompile(`\{( *\\)`)

// Write queues a JSON line. An object quoted in it loses its brace, or a caller's text could pass for a line in a log store's export.
func (q *Queue) Write(line []byte) (int, error) {
	if bytes.Count(line, []byte("{")) > 1 {
		q.add(quotedObject.ReplaceAll(line, []byte("($1")), queueSize)
	} else {
		q.add(line, queueSize)
	}
	return len(line), nil
}

// Bulk returns the writer for lines that come with every request. They are written unchanged, and are the first to be dropped.
func (q *Queue) Bulk() io.Writer { return bulkWriter{q} }

type bulkWriter struct{ queue *Queue }

func (w bulkWriter) Write(line []byte) (int, error) {
	w.queue.add(line, bulkSize)
	return len(line), nil
}

func (q *Queue) add(line []byte, limit int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending)+len(line) > limit {
		q.dropped++
	} else {
		q.pending = append(q.pending, line...)
	}
	q.signal()
}

func (q *Queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Dropped counts the lines that found the queue full, or whose write failed.
func (q *Queue) Dropped() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}

// Flush waits until every line so far has been written, or the limit has passed.
func (q *Queue) Flush(limit time.Duration) {
	q.mu.Lock()
	if q.written == nil {
		q.written = make(chan struct{})
	}
	written := q.written
	q.mu.Unlock()
	q.signal()
	select {
	case <-written:
	case <-time.After(limit):
	}
}

func (q *Queue) run() {
	const keptSize = 1 << 20
	var batch []byte
	var reported int64
	direct := slog.New(slog.NewJSONHandler(q.out, nil))
	for range q.wake {
		q.mu.Lock()
		batch, q.pending = q.pending, batch[:0]
		written, dropped := q.written, q.dropped
		q.written = nil
		q.mu.Unlock()

		if q.write(batch) && dropped > reported {
			direct.Warn(DroppedMessage, "lines", dropped-reported)
			reported = dropped
		}
		if written != nil {
			close(written)
		}
		if cap(batch) > keptSize {
			batch = nil
		}
		time.Sleep(writePause)
	}
}

// write reports whether the whole batch went out.
func (q *Queue) write(batch []byte) bool {
	if len(batch) == 0 {
		return true
	}
	n, err := q.out.Write(batch)
	if err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.dropped += int64(bytes.Count(batch[n:], []byte("\n")))
	}
	return err == nil
}
