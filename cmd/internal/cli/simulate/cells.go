package simulate

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day       = 24 * time.Hour
	maxLength = 7 * day
)

// readings are a cell's value, in nanoseconds, under each of the two conventions that its column may follow.
type readings [2]int64

// The conventions, of starts and of lengths.
const (
	dayFirst, monthFirst       = 0, 1
	decimalPoint, decimalComma = 0, 1
)

// unreadable stands for a convention that a cell cannot be in.
const unreadable = math.MinInt64

func certain(value int64) readings { return readings{value, value} }

var (
	numberForms = [...]*regexp.Regexp{
		decimalPoint: regexp.MustCompile(`^\+?(\d*(\.\d*)?([eE][+-]?\d+)?|[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?)$`),
		decimalComma: regexp.MustCompile(`^\+?(\d*(,\d*)?([eE][+-]?\d+)?|[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?)$`),
	}
	plainNumber = [...]*strings.Replacer{
		decimalPoint: strings.NewReplacer(",", "", " ", "", "'", "", "’", ""),
		decimalComma: strings.NewReplacer(".", "", " ", "", "'", "", "’", "", ",", "."),
	}
	// roundedNumber is how Excel saves a number that is too wide for its column.
	roundedNumber = regexp.MustCompile(`^\d([.,]\d{1,5})?E\+\d\d$`)
	clockLength   = regexp.MustCompile(`^(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$`)
	dateAndTime   = regexp.MustCompile(`^(.+?)(?:,? |T|_)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AP]M)? ?` +
		`(?:Z|UTC|GMT)?(?:([+-]\d\d?):?(\d\d)?(?: [A-Z]{3,5})?)?$`)
	numericDate = regexp.MustCompile(`^(\d{1,4})([/.-]) ?(\d\d?)[/.-] ?(\d{1,4})\.?$`)
	weekday     = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]* `)
	namedMonths = []string{"2 Jan 2006", "2 Jan 06", "2 January 2006", "Jan 2 2006", "January 2 2006"}
)

// readNumber returns NaN for a convention that the text is not in.
func readNumber(text string) (values [2]float64) {
	if whole, err := strconv.ParseUint(text, 10, 64); err == nil {
		return [2]float64{float64(whole), float64(whole)}
	}
	for convention, form := range numberForms {
		values[convention] = math.NaN()
		if !form.MatchString(text) {
			continue
		}
		if value, err := strconv.ParseFloat(plainNumber[convention].Replace(text), 64); err == nil {
			values[convention] = value
		}
	}
	return values
}

// plainSpaces also takes the no-break spaces that group digits, or stand before AM.
func plainSpaces(text string) string { return strings.Join(strings.Fields(text), " ") }

// readLength reads seconds, h:mm:ss, or a time with its units. Its error follows the cell in a message.
func readLength(text string) (readings, error) {
	text = plainSpaces(text)
	seconds := readNumber(text)
	if math.IsNaN(seconds[decimalPoint]) && math.IsNaN(seconds[decimalComma]) {
		length, err := time.ParseDuration(clockLength.ReplaceAllString(strings.Replace(text, " s", "s", 1), "${1}h${2}m${3}s"))
		if err != nil || length < 0 {
			return readings{}, errors.New("is not a length; write the seconds, such as 2023, or h:mm:ss")
		}
		seconds = [2]float64{length.Seconds(), length.Seconds()}
	}
	lengths := certain(unreadable)
	for convention, value := range seconds {
		if !math.IsNaN(value) {
			// Clipping keeps a length that is too long from overflowing. It is refused once the convention is known.
			lengths[convention] = int64(math.Round(min(value, 2*maxLength.Seconds()) * float64(time.Second)))
		}
	}
	return lengths, nil
}

// readStart reads a date with a time of day, or a number that counts from an epoch. Its error follows the cell in a message.
func readStart(text string) (readings, error) {
	if start, err := time.Parse(time.RFC3339, text); err == nil && plausible(start) {
		return certain(start.UnixNano()), nil
	}
	if roundedNumber.MatchString(text) {
		return readings{}, errors.New("has lost digits; format the column as a number with no decimals, and save it again from the original")
	}
	text = strings.ToUpper(plainSpaces(text))
	starts := certain(unreadable)
	if parts := dateAndTime.FindStringSubmatch(text); parts != nil {
		sinceMidnight, ok := readClock(parts[2:])
		for convention, date := range readDate(parts[1]) {
			if ok && plausible(date) {
				starts[convention] = date.Add(sinceMidnight).UnixNano()
			}
		}
	} else {
		for _, number := range readNumber(text) {
			if start, ok := fromEpoch(number); ok {
				return certain(start.UnixNano()), nil
			}
		}
	}
	if starts == certain(unreadable) {
		return starts, errors.New("is not a date with a time of day; write it as 2026-03-14 19:00:16, in UTC or with an offset, or as Unix time")
	}
	return starts, nil
}

func plausible(t time.Time) bool { return t.Year() >= 1970 && t.Year() < 2200 }

// readClock takes hour, minute, second, AM or PM, and the offset's hours and minutes. It returns the time since midnight in UTC.
func readClock(parts []string) (time.Duration, bool) {
	hour, minute, offset := number(parts[0]), number(parts[1]), 60*number(strings.TrimLeft(parts[4], "+-"))+number(parts[5])
	second, _ := time.ParseDuration("0" + strings.Replace(parts[2], ",", ".", 1) + "s")
	if hour > 23 || minute > 59 || second >= 61*time.Second || parts[3] != "" && hour > 12 || offset > 14*60 {
		return 0, false
	}
	switch parts[3] {
	case "AM":
		hour %= 12
	case "PM":
		hour = hour%12 + 12
	}
	if strings.HasPrefix(parts[4], "-") {
		offset = -offset
	}
	return time.Duration(60*hour+minute-offset)*time.Minute + second, true
}

// number is for digits that a pattern has matched. None are 0.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// readDate returns the zero time for a convention that the text is not in.
func readDate(text string) (dates [2]time.Time) {
	parts := numericDate.FindStringSubmatch(text)
	if parts == nil {
		text = weekday.ReplaceAllString(strings.ReplaceAll(strings.ReplaceAll(text, ",", ""), "-", " "), "")
		for _, layout := range namedMonths {
			if date, err := time.Parse(layout, text); err == nil {
				return [2]time.Time{date, date}
			}
		}
		return dates
	}
	first, second, year := number(parts[1]), number(parts[3]), number(parts[4])
	if len(parts[4]) == 2 {
		year += 2000
	}
	switch {
	case len(parts[1]) == 4:
		dates[dayFirst] = dateOf(first, second, number(parts[4]))
	case parts[2] == ".": // nobody who writes dots puts the month first
		dates[dayFirst] = dateOf(year, second, first)
	default:
		return [2]time.Time{dayFirst: dateOf(year, second, first), monthFirst: dateOf(year, first, second)}
	}
	dates[monthFirst] = dates[dayFirst]
	return dates
}

func dateOf(year, month, dayOfMonth int) time.Time {
	date := time.Date(year, time.Month(month), dayOfMonth, 0, 0, 0, 0, time.UTC)
	if int(date.Month()) != month || date.Day() != dayOfMonth {
		return time.Time{}
	}
	return date
}

// fromEpoch reads Unix time, in seconds or a thousandth part down to nanoseconds, or a spreadsheet's count of days.
// From 2000 to 2100 no number can be two of these.
func fromEpoch(count float64) (time.Time, bool) {
	const from, until, unixEpochDay = 946_684_800, 4_102_444_800, 25_569
	for _, seconds := range []float64{count, count / 1e3, count / 1e6, count / 1e9, (count - unixEpochDay) * day.Seconds()} {
		if seconds >= from && seconds < until {
			return time.UnixMilli(int64(math.Round(seconds * 1e3))), true
		}
	}
	return time.Time{}, false
}
