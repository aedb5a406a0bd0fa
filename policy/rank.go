package policy

// RanksAsHigh reports whether a step would come before another, or draw lots with it, if both were open.
// Both are from the plan for this request.
func (s Step) RanksAsHigh(other Step, request Request) bool {
	tolerance := int64(newRuler(request).tolerance)
	for _, gap := range [...]int64{
		int64(s.distance.worst) - int64(other.distance.worst),
		int64(s.distance.mean) - int64(other.distance.mean),
	} {
		if gap < -tolerance || gap > tolerance {
			return gap < 0
		}
	}
	return s.priority <= other.priority
}
