// Package version says which build of Billet is running.
package version

import "runtime/debug"

const module = "github.com/billet-project/billet"

// release is set by the linker for packaged builds.
var release string

// String returns the release, else the module version that the go command recorded, else "dev".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return recorded(info)
	}
	return "dev"
}

// recorded also looks among the dependencies, as the client runs inside other people's programs.
func recorded(info *debug.BuildInfo) string {
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path == module && m.Version != "" && m.Version != "(devel)" {
			return m.Version
		}
	}
	return "dev"
}
