package architecture_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	codeBlockPattern = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpanPattern  = regexp.MustCompile("`[^`\n]*`")
	linkPattern      = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	headingPattern   = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInAnchor      = regexp.MustCompile(`[^\pL\pN _-]`)
)

// prose is a page without its code blocks, in which a comment would pass for a heading.
func prose(t *testing.T, root fs.FS, page string) string {
	text, err := fs.ReadFile(root, page)
	require.NoError(t, err)
	return codeBlockPattern.ReplaceAllString(string(text), "")
}

// anchors are those that GitHub gives a page's headings.
func anchors(text string) map[string]bool {
	found := map[string]bool{}
	for _, heading := range headingPattern.FindAllStringSubmatch(text, -1) {
		words := strings.ToLower(strings.TrimSpace(linkPattern.ReplaceAllString(heading[1], "")))
		base := strings.ReplaceAll(notInAnchor.ReplaceAllString(words, ""), " ", "-")
		anchor := base
		for repeat := 1; found[anchor]; repeat++ {
			anchor = fmt.Sprintf("%s-%d", base, repeat)
		}
		found[anchor] = true
	}
	return found
}

func resolves(t *testing.T, root fs.FS, page, link string) bool {
	file, anchor, _ := strings.Cut(link, "#")
	target := page
	if file != "" {
		target = path.Join(path.Dir(page), file)
	}
	if _, err := fs.Stat(root, target); err != nil {
		return false
	}
	return anchor == "" || path.Ext(target) != ".md" || anchors(prose(t, root, target))[anchor]
}

// brokenLinks follows the relative links of every Markdown page.
func brokenLinks(t *testing.T, root fs.FS) (broken []string) {
	require.NoError(t, fs.WalkDir(root, ".", func(page string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "node_modules" || page != "." && strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		if err != nil || path.Ext(page) != ".md" {
			return err
		}
		for _, match := range linkPattern.FindAllStringSubmatch(codeSpanPattern.ReplaceAllString(prose(t, root, page), ""), -1) {
			if link := match[1]; !strings.Contains(link, ":") && !resolves(t, root, page, link) {
				broken = append(broken, page+": "+link)
			}
		}
		return nil
	}))
	return broken
}

func TestTheManualsLinksResolve(t *testing.T) {
	assert.Empty(t, brokenLinks(t, os.DirFS("../..")), "correct the link, or restore its file or heading")
}

func TestABrokenLinkIsFound(t *testing.T) {
	assert.Equal(t, []string{
		"README.md: gone.md", "README.md: docs/a.md#comment", "README.md: #absent", "docs/a.md: gone.png", "docs/a.md: #again-2",
	}, brokenLinks(t, fstest.MapFS{
		"README.md": {Data: []byte("[good](docs/a.md#a-games-wait) [folder](docs) [web](https://example.com/x) `[code](span.md)`\n" +
			"[`bad`](gone.md) [bad](docs/a.md#comment) [bad](#absent)\n")},
		"docs/a.md": {Data: []byte("# A game's `wait`\n## Again\n## Again\n```sh\n# comment\n[code](block.md)\n```\n" +
			"[up](../README.md) [second](#again-1) ![bad](gone.png) [bad](#again-2)\n")},
	}))
}
