package version

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheVersionIsBilletsOwn(t *testing.T) {
	matchmaker := debug.Module{Path: "example.com/matchmaker", Version: "v9.0.0"}
	for name, tc := range map[string]struct {
		info debug.BuildInfo
		want string
	}{
		"installed":            {debug.BuildInfo{Main: debug.Module{Path: module, Version: "v0.2.0"}}, "v0.2.0"},
		"built with no Git":    {debug.BuildInfo{Main: debug.Module{Path: module, Version: "(devel)"}}, "dev"},
		"inside a matchmaker":  {debug.BuildInfo{Main: matchmaker, Deps: []*debug.Module{{Path: module, Version: "v0.2.0"}}}, "v0.2.0"},
		"copied into a module": {debug.BuildInfo{Main: matchmaker}, "dev"},
	} {
		assert.Equal(t, tc.want, recorded(&tc.info), name)
	}
}
