package inflight

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/billet-project/billet/internal/field"
)

const (
	whole field.Path = ""
	// copies is how many times its size a message takes until it is decoded: the transport's, ours, and the decoder's.
	copies = 4
)

// errLate may be the fault of the link, or of an allocator that was short of CPU.
var errLate = errors.New("the request did not arrive in full")

// Expect counts a message of the given size, in place of the call's last one.
func (c *Call) Expect(size int) error {
	c.message, c.decoded = size, 0
	return c.hold(copies * size)
}

// Read reads a message whose size the sender has declared.
func (c *Call) Read(from io.Reader, size, most int64) ([]byte, error) {
	if size > most {
		return nil, whole.Errorf("is %d bytes; the limit is %d", size, most)
	}
	if err := c.Expect(int(size)); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(from, data)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return data, err
}

// ReadAll reads a message whose size is not known, and counts it as it grows.
func (c *Call) ReadAll(from io.Reader, most int) ([]byte, error) {
	const firstSize = 512
	var data []byte
	for {
		if len(data) == cap(data) {
			size := min(max(2*len(data), firstSize), most+1)
			if err := c.Expect(size); err != nil {
				return nil, err
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := from.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case len(data) > most:
			return nil, whole.Errorf("is over the limit of %d bytes", most)
		case errors.Is(err, io.EOF):
			return data, c.Expect(len(data))
		case err != nil:
			return nil, err
		}
	}
}

// Upload runs read. If that takes too long, it calls interrupt with the error that it will return, and interrupt must make read fail.
func (c *Call) Upload(read func() error, interrupt func(error)) error {
	var late struct {
		reported sync.WaitGroup
		err      error
	}
	late.reported.Add(1)
	timer := time.AfterFunc(c.budget.uploadTimeout, func() {
		defer late.reported.Done()
		late.err = fmt.Errorf("%w within %s; send it again", errLate, c.budget.uploadTimeout)
		interrupt(late.err)
	})
	err := read()
	if timer.Stop() {
		return err
	}
	late.reported.Wait()
	return late.err
}

// IsRefusal tells this package's errors from those of the reader that it was given.
func IsRefusal(err error) bool { return IsTemporary(err) || errors.As(err, new(*field.Error)) }

// IsTemporary reports whether the same request may be served if it is sent again.
func IsTemporary(err error) bool { return errors.Is(err, ErrFull) || errors.Is(err, errLate) }
