package request

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/fuzztest"
	"github.com/billet-project/billet/internal/strictjson"
)

// FuzzAllocate checks that errors name a field, and that a canonical request stays as it is.
func FuzzAllocate(f *testing.F) {
	everything, err := os.ReadFile("../../../internal/strictjson/testdata/everything.json")
	require.NoError(f, err)
	f.Add(string(everything))
	verdict := fuzztest.Seeds{
		Good: []string{
			strings.NewReplacer(`"regionOrder": ["eu"],`, "", `"after": "1.500s",`, "").Replace(string(everything)),
			`{"allocation":{"namespace":" A","metaPatch":{"labels":{" a":"b "}},"preferredGameServerSelectors":[{}]},"wait":"0"}`,
		},
		Bad: []string{`{"allocation":{"namespace":"a/b"}}`, `{"allocation":{"namespace":"a"},"wait":"-1s"}`},
	}.Add(f)
	f.Fuzz(func(t *testing.T, body string) {
		got := &billetv1.AllocateRequest{}
		err := strictjson.Decode([]byte(body), "", got)
		if err == nil {
			err = Allocate(got, "allocation", nil)
		}
		if verdict(t, body, err); err != nil {
			_, named := errors.AsType[*field.Error](err)
			require.True(t, named, "%v", err)
			require.Less(t, len(err.Error()), 2000)
			return
		}
		again := proto.CloneOf(got)
		require.NoError(t, Allocate(again, "allocation", nil))
		require.True(t, proto.Equal(got, again), "%v became %v", got, again)
	})
}
