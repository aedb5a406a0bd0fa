package gateway

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/gateway/internal/port"
	"github.com/billet-project/billet/internal/field"
)

// messageReader reads the messages of one gRPC call, within the budget.
type messageReader struct {
	stream port.Stream
	call   *inflight.Call
	most   int64
	// prefix is a message's compression flag and length.
	prefix [5]byte
}

func (s session) beginGRPC(ctx context.Context, mostBytes int64) (*messageReader, error) {
	stream, err := port.StreamOf(ctx)
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	call, err := s.budget.Begin(s.caller.Name, stream.HeaderBytes)
	if err != nil {
		return nil, notRead(err)
	}
	return &messageReader{stream: stream, call: call, most: mostBytes}, nil
}

// receiveOnly reads a call's one message, and the end of the stream, so that no more can be sent while the call waits.
func (m *messageReader) receiveOnly(into any) error {
	const whole field.Path = ""
	return m.receive(into, func() ([]byte, error) {
		if err := m.readPrefix(); errors.Is(err, io.EOF) {
			return nil, whole.Errorf("has no message; send one")
		} else if err != nil {
			return nil, err
		}
		data, err := m.readMessage()
		if err != nil {
			return nil, err
		}
		if err = m.readPrefix(); err == nil {
			return nil, whole.Errorf("has a second message; send one")
		} else if !errors.Is(err, io.EOF) {
			return nil, err
		}
		return data, nil
	})
}

// receiveNext reads from a stream, which may be idle between its messages for any time.
func (m *messageReader) receiveNext(into any) error {
	if err := m.readPrefix(); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return readFailure(err)
	}
	return m.receive(into, m.readMessage)
}

func (m *messageReader) receive(into any, read func() ([]byte, error)) error {
	var data []byte
	err := m.call.Upload(func() (err error) {
		data, err = read()
		return err
	}, func(late error) { m.stream.Abort(notRead(late)) })
	if err == nil {
		err = m.call.DecodeProto(data, into.(proto.Message))
	}
	if err != nil {
		return readFailure(err)
	}
	return nil
}

func (m *messageReader) readPrefix() error {
	_, err := io.ReadFull(m.stream.Reader, m.prefix[:])
	return err
}

func (m *messageReader) readMessage() ([]byte, error) {
	const whole field.Path = ""
	data, err := m.call.Read(m.stream.Reader, int64(binary.BigEndian.Uint32(m.prefix[1:])), m.most)
	if err != nil || m.prefix[0] == 0 {
		return data, err
	}
	compressor := encoding.GetCompressor(m.stream.Encoding())
	if compressor == nil || m.prefix[0] != 1 {
		return nil, whole.Errorf("is marked as compressed, but not in a known way; set grpc-encoding to gzip, or send it uncompressed")
	}
	expanded, err := compressor.Decompress(bytes.NewReader(data))
	if err == nil {
		data, err = m.call.ReadAll(expanded, int(m.most))
		if pooled, ok := expanded.(io.Closer); ok {
			_ = pooled.Close()
		}
	}
	if err != nil && !inflight.IsRefusal(err) {
		return nil, whole.Errorf("cannot be decompressed: %v; send it again, or uncompressed", err)
	}
	return data, err
}

func readFailure(err error) error {
	if inflight.IsRefusal(err) {
		return notRead(err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return invalid(field.Path("").Errorf("the message was cut short; send it again"))
	}
	if known, ok := status.FromError(err); ok {
		return known.Err()
	}
	return status.Error(codes.Canceled, err.Error()) // the stream was reset, or its connection lost
}
