package service

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/internal/fuzztest"
)

func readPair(text string) (*sdk.KeyValue, error) {
	message := &sdk.KeyValue{}
	fields, err := readBody(httptest.NewRequest(http.MethodPut, "/", strings.NewReader(text)))
	if err != nil {
		return nil, err
	}
	return message, fields.fill(message)
}

// FuzzBody checks that a body means the same in every encoding, and that any text can be sent as a value.
func FuzzBody(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{"", `{"Key":"a","value":"b","other":[1]}`, "{\n\"key\": \"é\"}\n"},
		Bad:  []string{"\ufeff{\"key\":\"a\",\"KEY\":\"b\"}", "[]", `{"key":1}`, `{"key":"a"}{}`},
	}.Add(f)
	f.Fuzz(func(t *testing.T, text string) {
		if utf8.ValidString(text) && len(text) < maxRequestBytes/10 {
			body, err := json.Marshal(map[string]string{"KEY": "k", "value": text})
			require.NoError(t, err)
			pair, err := readPair(string(body))
			require.NoError(t, err)
			require.Equal(t, []string{"k", text}, []string{pair.Key, pair.Value})
			for _, saved := range fuzztest.Resaved(text) {
				first, err := readPair(text)
				same, sameErr := readPair(saved)
				fuzztest.SameVerdict(t, err, sameErr, saved)
				require.True(t, err != nil || proto.Equal(first, same), "%v became %v", first, same)
			}
		}
		first, err := readPair(text)
		verdict(t, text, err)
		if err != nil {
			require.Regexp(t, `the body|proto:`, err.Error())
			return
		}
		encoded, err := encode(first)
		require.NoError(t, err)
		second, err := readPair(string(encoded))
		require.NoError(t, err)
		require.True(t, proto.Equal(first, second))
	})
}
