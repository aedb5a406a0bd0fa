package sizing

import "math"

// maxLoad bounds the work of sizing. No cluster holds so many servers.
const maxLoad = 1_000_000

// spareFor returns the fewest spare servers with which a request finds none Ready at most missRate of the time.
// A server that is taken is replaced one start time later, so the spare servers are the lines of an Erlang loss system,
// and load is the number of requests in a start time. The result lies between whole numbers, to be rounded up once.
func spareFor(load, missRate float64) float64 {
	load = min(load, maxLoad)
	// The recurrence forgets where it began, so a large load can start from just below the answer.
	servers := math.Floor(max(0, load*(1-missRate)-10*math.Sqrt(load)))
	loss := 1.0
	if servers > 0 {
		loss = 1 - servers/load
	}
	before := loss
	for loss > missRate {
		servers++
		before, loss = loss, load*loss/(servers+load*loss)
	}
	if loss == 0 || before == loss {
		return servers
	}
	return servers - math.Log(missRate/loss)/math.Log(before/loss)
}
