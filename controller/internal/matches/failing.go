package matches

import (
	"slices"
	"time"
)

const (
	// Window is how far back Recent looks.
	Window = 10 * time.Minute
	// Matches keep crashing if there have been fewestCrashes, and they are one in every failingOneIn.
	fewestCrashes, failingOneIn = 3, 10
)

// Recent is how a set's matches have gone lately.
type Recent struct {
	Crashed, Ended int
	// Failing means that they keep crashing.
	Failing bool
}

// Summarize weighs the crashes against the matches that run too, or a game whose matches never finish would always fail.
func Summarize(ends []End, running int32, now time.Time) Recent {
	var recent Recent
	ends = slices.DeleteFunc(slices.Clone(ends), func(end End) bool { return now.Sub(end.At) > Window })
	for _, end := range ends {
		if recent.Ended++; end.Crashed {
			recent.Crashed++
		}
	}
	others := float64(running)
	if len(ends) == keptEnds { // they cover only a part of the window
		others *= float64(now.Sub(ends[0].At)) / float64(Window)
	}
	recent.Failing = recent.Crashed >= fewestCrashes && float64(recent.Crashed*failingOneIn) >= float64(recent.Ended)+others
	return recent
}
