package envflag

import (
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestApply(t *testing.T) {
	for name, tc := range map[string]struct {
		args         []string
		value, error string
		want         int
	}{
		"unset":                  {want: 80},
		"as typed":               {value: " 8443\r", want: 8443},
		"the flag wins":          {args: []string{"--http-port=1"}, value: "2", want: 1},
		"a Service's own, skips": {value: "tcp://127.0.0.1:80", want: 80},
		"malformed":              {value: "eighty", error: "environment variable HTTP_PORT"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("HTTP_PORT", tc.value)
			flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
			port := flags.Int("http-port", 80, "")
			require.NoError(t, flags.Parse(tc.args))
			if err := Apply(flags); tc.error != "" {
				require.ErrorContains(t, err, tc.error)
			} else {
				require.NoError(t, err)
				assert.Equal(t, tc.want, *port)
			}
		})
	}
}
