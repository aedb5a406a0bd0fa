package service

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/sdk"
)

func FuzzBody(f *testing.F) {
	f.Add(`{"Key":"a","value":"b","other":[1]}`)
	f.Add("\ufeff{\"key\":\"a\",\"KEY\":\"b\"}")
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text []byte) (*sdk.KeyValue, error) {
			message := &sdk.KeyValue{}
			fields, err := readBody(httptest.NewRequest(http.MethodPut, "/", bytes.NewReader(text)))
			if err != nil {
				return nil, err
			}
			return message, fields.fill(message)
		}
		if first, err := read([]byte(text)); err == nil {
			encoded, err := encode(first)
			require.NoError(t, err)
			second, err := read(encoded)
			require.NoError(t, err)
			require.True(t, proto.Equal(first, second))
		}
	})
}
