package simulate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func read(text string, regions ...string) (Trace, error) {
	return TraceFile{Path: "-", Stdin: strings.NewReader(text), Regions: regions}.Read()
}

func at(text string) time.Time {
	parsed, err := time.Parse(time.DateTime, text)
	if err != nil {
		panic(err)
	}
	return parsed
}

func TestFilesAsSpreadsheetsSaveThem(t *testing.T) {
	const (
		header = "start,seconds,region\n"
		one    = "2025-11-12T07:00:16Z,2023,europe\n"
		other  = "2025-11-12T08:00:00Z,1200,us-east\n"
		two    = "2025-11-13T19:30:05Z,945,europe\n"
		plain  = header + one + other + two
	)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(plain, ",", "\t"))
	require.NoError(t, err)
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	for name, text := range map[string]string{
		"plain":              plain,
		"a mark and CRLF":    "\ufeff" + with("\n", "\r\n"),
		"CR alone":           with("\n", "\r"),
		"UTF-16 with tabs":   utf16,
		"semicolons":         with(",", ";"),
		"a sep= line":        "sep=^\r\n" + with(",", "^"),
		"quotes":             `"` + strings.TrimSuffix(with(",", `";"`, "\n", "\"\n\""), `"`),
		"spaces":             with(",", " , ", "europe", "\u00a0Europe "),
		"other headings":     with(header, " Start Time (UTC),Duration (s),REGION\n"),
		"a title":            "Matches, by \"region\"\n,,\n" + plain,
		"blank rows":         header + "\n,,\n" + one + " \n" + other + two + ",,,,\n",
		"unsorted":           header + two + other + one,
		"joined files":       header + one + "\ufeff" + header + other + two,
		"trailing commas":    header + strings.ReplaceAll(one+other+two, "\n", ",\n"),
		"cells forced text":  with("2023", "'2023", "945", `"=""945"""`),
		"grouped by a comma": with("2023", `"2,023"`, "1200", `"1,200"`),
		"grouped by a point": with(",", ";", "2023", "2.023", "1200", "1.200"),
		"decimal commas":     with(",", ";", "2023", "2.023,00", "1200", "1.200,00", "945", "945,00"),
		"month first":        with("2025-11-12T", "11/12/2025 ", "2025-11-13T", "11/13/2025 ", "Z", ""),
		"day first":          with("2025-11-12T", "12/11/25 ", "2025-11-13T", "13/11/25 ", "Z", ""),
		"other columns": "region,note,seconds,start\neurope,\"two\nlines, \"\"quoted\"\"\",2023,2025-11-12T07:00:16Z\n" +
			"europe,,945,2025-11-13T19:30:05Z",
	} {
		t.Run(name, func(t *testing.T) {
			trace, err := read(text, "EUROPE")
			require.NoError(t, err)
			require.Equal(t, []Match{{at("2025-11-12 07:00:16"), 2023 * time.Second}, {at("2025-11-13 19:30:05"), 945 * time.Second}}, trace.Matches)
		})
	}
}

func TestFormsOfAStart(t *testing.T) {
	for want, forms := range map[string][]string{
		"2025-11-13 19:00:16": {
			"2025-11-13 19:00:16", "2025/11/13 19:00:16", "2025-11-13t19:00:16z", "2025-11-13 19:00:16 UTC", "2025-11-13 20:00:16+01",
			"2025-11-14T00:30:16+0530", "2025-11-13 15:30:16 -03:30", "2025-11-13 19:00:16 +0000 UTC", "2025-11-13 20:00:16 GMT+1",
			"13.11.2025 19:00:16", "13-11-2025 19:00:16", "11/13/2025, 7:00:16\u202fPM", "13-Nov-25 19:00:16", "November 13, 2025 7:00:16 pm",
			"Thu, 13 Nov 2025 19:00:16 GMT", "1763060416", "1763060416000", "1763060416000000", "1763060416000000000", "1,763,060,416",
			"1.763.060.416", "1763060416.0", "1.763060416E+09",
		},
		"2025-11-13 19:00:16.25": {"2025-11-13T19:00:16.25Z", "2025-11-13 19:00:16,250", "1763060416,25", "1763060416250"},
		"2025-11-13 18:00:00":    {"45974.75", "45974,75", "11/13/2025 18:00"},
		"2025-11-13 00:05:00":    {"11/13/2025 12:05 AM", "11/13/2025 0:05"},
		"2025-11-13 12:05:00":    {"11/13/2025 12:05 PM"},
		"2025-02-01 07:00:00":    {"01.02.2025 7:00"},
		"2025-11-11 07:00:00":    {"11/11/2025 7:00"},
	} {
		for _, form := range forms {
			trace, err := read("start;seconds\n" + form + ";60")
			require.NoError(t, err, form)
			require.Equal(t, at(want), trace.Matches[0].Start, form)
		}
	}
}

func TestFormsOfALength(t *testing.T) {
	for column, want := range map[string]float64{
		"0": 0, "2023.5": 2023.5, "2023,5": 2023.5, "0.125": 0.125, "2,023.5": 2023.5, "2.023,5": 2023.5, "2\u00a0023": 2023, "2'023": 2023,
		"2.023E+03": 2023, "0:33:43": 2023, "33m43s": 2023, "2023 s": 2023,
		// Other rows decide.
		"2.023|7.5": 2.023, "2.023|7,5": 2023, "2,023|1200,125": 2.023, "2,023|945": 2023, "2.023|945": 2023,
	} {
		text := "start;seconds\n"
		for i, cell := range strings.Split(column, "|") {
			text += fmt.Sprintf("2025-11-13 19:00:0%d;%s\n", i, cell)
		}
		trace, err := read(text)
		require.NoError(t, err, column)
		require.InDelta(t, want, trace.Matches[0].Length.Seconds(), 1e-9, column)
	}
}

func TestMistakesNameTheirLineAndCure(t *testing.T) {
	const header, start = "start;seconds\n", "2025-11-13 19:00:16;"
	for text, want := range map[string]string{
		"":                                       "is empty",
		header:                                   "has no matches",
		"begin,duration\n1,2":                    `found "begin,duration"`,
		"start,seconds,Started\n":                ":1: columns 1 and 3 could both be start",
		start + "60\n" + header:                  ":1: a match stands above the header on line 2",
		"caf\xe9\n" + header:                     "save it as UTF-8",
		header + "11/12/2025 7:00;60":            `:2: start: "11/12/2025 7:00" could have the day or the month first`,
		header + "2025-11-13;60":                 ":2: start: \"2025-11-13\" is not a date with a time of day",
		header + "2025-02-30 7:00;60":            ":2: start:",
		header + "2025-11-13 25:00;60":           ":2: start:",
		header + "2025-11-13 7:00 PST;60":        "in UTC or with an offset",
		header + "0001-01-01T00:00:00Z;60":       ":2: start:",
		header + "1.76306E+09;60":                "has lost digits",
		header + "12;60":                         ":2: start:",
		header + start + "60\n\nTotal;60":        `:4: start: "Total"`,
		header + start:                           `:2: seconds: "" is not a length`,
		header + start + "-5":                    `:2: seconds: "-5"`,
		header + start + "NaN":                   `:2: seconds: "NaN"`,
		header + start + "33:43":                 `:2: seconds: "33:43"`,
		header + start + "2023000":               "if the column is in milliseconds",
		header + start + "1e300":                 ":2: seconds: is over the limit of 7 days",
		header + start + "2,023":                 `:2: seconds: "2,023" could be thousands or a fraction`,
		header + start + "\"60\n" + start:        `:2: extraneous or missing "`,
		"start,seconds\n1763060416,2023,5":       ":2: has 3 cells where the header has 2",
		header + start + "1.5\n" + start + "1,5": `:2: seconds: "1.5" and "1,5" on line 3`,
		header + start + "945\n" + start + "1200\n" + start + "2.023":  `:4: seconds: "2.023" could be`,
		header + start + "945\n" + start + "1,200\n" + start + "2.023": `:3: seconds: "1,200" could be`,
		header + "13/11/2025 7:00;60\n11/14/2025 7:00;60":              `:2: start: "13/11/2025 7:00" has the day first, and "11/14/2025`,
		header + start + "60\n2052-11-13 19:00:16;60":                  ":3: start: 2052-11-13 is more than the limit of 366 days after",
	} {
		_, err := read(text)
		require.ErrorContains(t, err, want, text)
	}
}

func TestDateOrderDecidesOnlyWhatTheFileDoesNot(t *testing.T) {
	readAs := func(order DateOrder, start string) (Trace, error) {
		return TraceFile{Path: "-", Stdin: strings.NewReader("start,seconds\n" + start + ",60"), DateOrder: order}.Read()
	}
	for order, want := range map[DateOrder]string{DayMonthYear: "2025-12-11 07:00:00", MonthDayYear: "2025-11-12 07:00:00"} {
		trace, err := readAs(order, "11/12/2025 7:00")
		require.NoError(t, err)
		require.Equal(t, at(want), trace.Matches[0].Start)
	}
	_, err := readAs(MonthDayYear, "13/11/2025 7:00")
	require.ErrorContains(t, err, "is not in the order mdy")
	_, err = readAs(DayMonthYear, "11/13/2025 7:00")
	require.ErrorContains(t, err, "is not in the order dmy")
}

func TestRegionsAreSummedOnlyWhenAsked(t *testing.T) {
	const text = "start,seconds,region\n1763060416,60,europe\n1763060417,60,us-east\n1763060418,60,US East\n"
	_, err := read(text)
	require.ErrorContains(t, err, "has 2 regions, and a Fleet serves one: us-east (2 matches), europe (1 match); choose with --region")
	_, err = read(text, "asia")
	require.ErrorContains(t, err, `no region "asia"; give --region one of us-east (2 matches), europe (1 match)`)
	_, err = read(text+"1763060419,60,\n", "europe")
	require.ErrorContains(t, err, ":5: region: is empty")
	_, err = read("start,seconds\n1763060416,60", "europe")
	require.ErrorContains(t, err, "names no regions")

	trace, err := read(text, "europe", "us-east", "Europe")
	require.NoError(t, err)
	require.Len(t, trace.Matches, 3)
	trace, err = read("start,seconds,region\n1763060416,60,europe")
	require.NoError(t, err)
	require.Equal(t, "standard input, europe", trace.Source)
}

func TestARareRegionLikeTheChosenOneIsWarnedOf(t *testing.T) {
	text := "start,seconds,region\n" + strings.Repeat("1763060416,60,europe\n1763060416,60,europe-2\n", 10) + "1763060417,60,"
	for name, warned := range map[string]bool{"eurpoe": true, "europe.": true, "<b>europe</b>": true, "asia": false, "ｅｕｒｏｐｅ": false} {
		trace, err := read(text+name, "europe")
		require.NoError(t, err)
		if warned {
			require.Contains(t, trace.Warnings, `left out 1 match of the region "`+name+`", as on line 22; if that means europe, correct it`)
		} else {
			require.Empty(t, trace.Warnings, name)
		}
	}
}

func TestALongGapIsWarnedOf(t *testing.T) {
	trace, err := read("start,seconds\n2025-12-13 19:00:16,60\n2025-11-13 19:00:16,60\n2025-11-13 18:00:16,60")
	require.NoError(t, err)
	require.Len(t, trace.Warnings, 1)
	require.Contains(t, trace.Warnings[0], "30 days between lines 3 and 2")
}

func TestAGeneratedTraceReadsBackInAnyOrderAndForm(t *testing.T) {
	week, err := BuiltIn(1)
	require.NoError(t, err)
	var want []Match
	for match := range slices.Chunk(week.Matches, 20) {
		want = append(want, Match{match[0].Start.Add(3 * day).Truncate(time.Second), match[0].Length})
	}
	for _, layout := range []string{"1/2/2006 3:04:05 PM", "02/01/06 15:04:05", "2.1.2006 15:04:05", time.RFC1123Z, time.DateTime} {
		var rows []string
		for _, match := range want {
			rows = append(rows, match.Start.Format(layout)+"\t"+strconv.Itoa(int(match.Length.Seconds())))
		}
		rand.New(rand.NewPCG(3, 4)).Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		trace, err := read("start\tseconds\n" + strings.Join(rows, "\n"))
		require.NoError(t, err, layout)
		require.Equal(t, want, trace.Matches, layout)
	}
}
