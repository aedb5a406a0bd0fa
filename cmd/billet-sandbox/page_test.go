package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// step is one command of a page.
type step struct {
	line    int
	command string
	// exit is 0, unless a comment such as "# exits with 3" follows the command.
	exit int
	// shown is the output in a console block. It is nil in a sh block, which shows none.
	shown []string
}

var exitComment = regexp.MustCompile(`# exits with (\d+)`)

// stepsOf reads the sh and console blocks of a page. Any other block must name its language, so that no command goes unrun.
func stepsOf(page string) (steps []step, _ error) {
	language, continued := "", false
	for i, line := range strings.Split(page, "\n") {
		fence, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		command, prompted := strings.CutPrefix(line, "$ ")
		switch {
		case isFence && language != "":
			language = ""
		case isFence:
			if language = fence; !slices.Contains([]string{"sh", "console", "yaml", "go", "mermaid", "text"}, language) {
				return nil, fmt.Errorf("line %d: a block of %q is not run; mark it sh or console, or text if it has no command", i+1, language)
			}
		case continued:
			steps[len(steps)-1].command += "\n" + line
		case language == "sh" && line != "":
			steps = append(steps, step{line: i + 1, command: line})
		case language == "console" && prompted:
			steps = append(steps, step{line: i + 1, command: command, shown: []string{}})
		case language == "console" && (len(steps) == 0 || steps[len(steps)-1].shown == nil):
			return nil, fmt.Errorf("line %d: output with no command before it", i+1)
		case language == "console":
			steps[len(steps)-1].shown = append(steps[len(steps)-1].shown, line)
		}
		continued = (language == "sh" || language == "console") && strings.HasSuffix(line, `\`)
	}
	for i := range steps {
		if found := exitComment.FindStringSubmatch(steps[i].command); found != nil {
			steps[i].exit, _ = strconv.Atoi(found[1]) // digits
		}
	}
	return steps, nil
}

const (
	serverName = `\b[a-z]+-[a-z0-9]{5}-[a-z0-9]{5}\b`
	address    = `127\.0\.0\.1:\d+`
	duration   = `\b(?:[\d.]+(?:µs|ms|s|m))+\b`
)

var varying = regexp.MustCompile(`\.\.\.|(` + serverName + `)|(` + address + `)|(` + duration + `)`)

// names maps the server names and addresses that a page shows to the real ones.
type names map[string]string

// match compares output with what a page shows, where "..." is any text, and a line of it is any lines. Times and the width of
// columns may differ. So may names and addresses, but each of the page's stands for one real one throughout, and no two for the same.
func (n names) match(shown []string, output string) error {
	pattern, examples := "", []string{}
	for _, line := range squeeze(shown) {
		if line == "..." {
			pattern += `(?:.*\n)*?`
			continue
		}
		from := 0
		for _, at := range varying.FindAllStringSubmatchIndex(line, -1) {
			pattern += regexp.QuoteMeta(line[from:at[0]])
			switch from = at[1]; {
			case at[2] >= 0:
				pattern, examples = pattern+"("+serverName+")", append(examples, line[at[0]:at[1]])
			case at[4] >= 0:
				pattern, examples = pattern+"("+address+")", append(examples, line[at[0]:at[1]])
			case at[6] >= 0:
				pattern += duration
			default:
				pattern += ".*"
			}
		}
		pattern += regexp.QuoteMeta(line[from:]) + `\n`
	}
	var text strings.Builder
	for _, line := range squeeze(strings.Split(output, "\n")) {
		text.WriteString(line + "\n")
	}
	found := regexp.MustCompile(`\A` + pattern + `\z`).FindStringSubmatch(text.String())
	if found == nil {
		return fmt.Errorf("the page shows:\n%s", strings.Join(shown, "\n"))
	}
	known := maps.Clone(n)
	for i, example := range examples {
		actual := found[i+1]
		for otherExample, otherActual := range known {
			if (otherExample == example) != (otherActual == actual) {
				return fmt.Errorf("the page's %s is %s, but earlier its %s was %s", example, actual, otherExample, otherActual)
			}
		}
		known[example] = actual
	}
	maps.Copy(n, known)
	return nil
}

// squeeze drops empty lines, and leaves one space between words.
func squeeze(lines []string) (squeezed []string) {
	for _, line := range lines {
		if words := strings.Fields(line); len(words) > 0 {
			squeezed = append(squeezed, strings.Join(words, " "))
		}
	}
	return squeezed
}

func TestStepsOfAPage(t *testing.T) {
	steps, err := stepsOf("text\n```sh\na \\\n  b\nc\n```\n```yaml\nd: \\\n```\n```console\n$ e # exits with 3\nout\n$ f\n```\n")
	require.NoError(t, err)
	require.Equal(t, []step{
		{line: 3, command: "a \\\n  b"}, {line: 5, command: "c"},
		{line: 11, command: "e # exits with 3", exit: 3, shown: []string{"out"}}, {line: 13, command: "f", shown: []string{}},
	}, steps)

	for _, page := range []string{"```\nbillet status\n```", "```bash\nbillet status\n```", "```console\nbillet status\n```"} {
		_, err := stepsOf(page)
		require.Error(t, err, page)
	}
}

func TestOutputMatchesAPage(t *testing.T) {
	for name, tc := range map[string]struct {
		shown, output string
		matches       bool
	}{
		"times and widths differ": {"eu   after 24ms", "eu after 1m2.5s\n", true},
		"a number differs":        {"eu 3", "eu 2", false},
		"a line is not shown":     {"a", "a\nb", false},
		"nothing is shown":        {"", "a", false},
		"lines are left out":      {"a\n...\nd ... f", "a\nb\nc\nd e f", true},
		"a shown line is missing": {"...\nb\n...", "a\nc", false},
		"the same server":         {"game-aaaaa-aaaaa", "game-11111-11111", true},
		"another server":          {"game-aaaaa-aaaaa", "game-22222-22222", false},
		"a new server":            {"game-bbbbb-bbbbb", "game-22222-22222", true},
		"one server for two":      {"game-bbbbb-bbbbb", "game-11111-11111", false},
	} {
		t.Run(name, func(t *testing.T) {
			err := names{"game-aaaaa-aaaaa": "game-11111-11111"}.match(strings.Split(tc.shown, "\n"), tc.output)
			require.Equal(t, tc.matches, err == nil, "%v", err)
		})
	}
}
