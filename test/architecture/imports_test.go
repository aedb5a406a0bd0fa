// Package architecture_test holds the code to the table of packages in docs/architecture.md, and follows the manual's links.
package architecture_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/billet-project/billet/"

var (
	rowPattern    = regexp.MustCompile("(?m)^\\| `([\\w/-]+)/` \\|[^|]*\\|([^|]*)\\|$")
	folderPattern = regexp.MustCompile("`([\\w/-]+)`")
)

// row is a folder, and the folders that the table says it imports.
type row struct {
	folder  string
	imports []string
}

type table []row

func readTable(t *testing.T, root fs.FS) (rows table) {
	page, err := fs.ReadFile(root, "docs/architecture.md")
	require.NoError(t, err)
	for _, match := range rowPattern.FindAllStringSubmatch(string(page), -1) {
		r := row{folder: match[1]}
		for _, name := range folderPattern.FindAllStringSubmatch(match[2], -1) {
			r.imports = append(r.imports, name[1])
		}
		rows = append(rows, r)
	}
	return rows
}

// find returns the index of the row that covers a package most closely, or -1.
func (rows table) find(dir string) int {
	for ; dir != "."; dir = path.Dir(dir) {
		if i := slices.IndexFunc(rows, func(r row) bool { return r.folder == dir }); i >= 0 {
			return i
		}
	}
	return -1
}

// untruths compares the table with what the code imports, outside its tests. A row is named by its folder's last word.
func untruths(t *testing.T, root fs.FS) []string {
	rows, found := readTable(t, root), map[string]bool{}
	imported := map[int]map[string]bool{}
	require.NoError(t, fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "node_modules" || entry.Name() == "testdata" || file == ".git") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return err
		}
		from := rows.find(path.Dir(file))
		if from < 0 {
			found[path.Dir(file)+" is in no row"] = true
			return nil
		}
		if imported[from] == nil {
			imported[from] = map[string]bool{}
		}
		for _, dir := range importsOf(t, root, file) {
			if to := rows.find(dir); to > from {
				imported[from][path.Base(rows[to].folder)] = true
			} else if to < from {
				found[rows[from].folder+" imports "+dir+", which is not below it"] = true
			}
		}
		return nil
	}))
	for i, r := range rows {
		actual := slices.Sorted(maps.Keys(imported[i]))
		if imported[i] == nil {
			found[r.folder+" has no code"] = true
		} else if !slices.Equal(actual, slices.Sorted(slices.Values(r.imports))) {
			found[r.folder+" imports "+strings.Join(actual, ", ")] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

func importsOf(t *testing.T, root fs.FS, file string) (dirs []string) {
	source, err := fs.ReadFile(root, file)
	require.NoError(t, err)
	parsed, err := parser.ParseFile(token.NewFileSet(), file, source, parser.ImportsOnly)
	require.NoError(t, err)
	for _, spec := range parsed.Imports {
		if dir, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func TestTheTableOfImportsIsTrue(t *testing.T) {
	assert.Empty(t, untruths(t, os.DirFS("../..")), "correct the code, or the table in docs/architecture.md")
}

func TestAnUntrueTableIsFound(t *testing.T) {
	importing := func(dir string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(`package p; import _ "` + module + dir + `"`)}
	}
	assert.Equal(t, []string{
		"bottom imports top, which is not below it", "gone has no code", "stray is in no row", "top imports bottom",
	}, untruths(t, fstest.MapFS{
		"docs/architecture.md": {Data: []byte("| `top/` | | `gone` |\n| `gone/` | | |\n| `bottom/` | | |\n")},
		"top/top.go":           importing("bottom/deep"),
		"bottom/deep/deep.go":  importing("top"),
		"stray/stray.go":       importing("bottom"),
	}))
}
