package sizing

import (
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // the image has no zone files

	"github.com/robfig/cron/v3"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// headStart opens each period early, as Agones does, so that its servers are Ready when it begins.
const headStart = 90 * time.Second

// scheduleSizer is the Schedule policy: another policy that applies only at some times.
type scheduleSizer struct {
	path  string
	when  timetable
	inner sizer
}

// newTimedSizer is newSizer for a place where a Schedule is allowed too.
func newTimedSizer(path string, policy *autoscalingv1.TimedPolicy, template *agonesv1.GameServerSpec, now time.Time) (sizer, error) {
	if policy.Type != autoscalingv1.PolicySchedule || policy.Schedule == nil {
		return newSizer(path, &policy.BasicPolicy, template)
	}
	path += ".schedule"
	when, err := parseTimetable(policy.Schedule)
	if err != nil {
		return nil, invalid("%s.%v", path, err)
	}
	if when.ended(now) {
		return nil, NoResult{ReasonScheduleEnded, path + ".between.end: has passed; extend the schedule or remove it"}
	}
	inner, err := newSizer(path+".policy", &policy.Schedule.Policy, template)
	if err != nil {
		return nil, err
	}
	return scheduleSizer{path, when, inner}, nil
}

func (s scheduleSizer) size(in Inputs) (Target, time.Time, error) {
	active, until := s.when.at(in.Now)
	if !active {
		return Target{}, until, NoResult{ReasonScheduleInactive, s.path + ": not active now"}
	}
	result, review, err := s.inner.size(in)
	return result, Earliest(until, review), err
}

// timetable is a parsed schedule. A zero start or end is open; without periods it never pauses.
type timetable struct {
	start, end time.Time
	periods    cron.Schedule
	zone       *time.Location
	length     time.Duration
}

// parseTimetable's errors start with the field's path within the schedule.
func parseTimetable(schedule *autoscalingv1.Schedule) (timetable, error) {
	period := schedule.ActivePeriod
	table := timetable{start: schedule.Between.Start.Time, end: schedule.Between.End.Time}
	var err error
	if table.zone, err = time.LoadLocation(period.Timezone); err != nil {
		return timetable{}, fmt.Errorf("activePeriod.timezone: %w; use an IANA name, such as Europe/Paris", err)
	}
	if period.Duration != "" {
		if table.length, err = time.ParseDuration(period.Duration); err != nil {
			return timetable{}, fmt.Errorf("activePeriod.duration: %w", err)
		}
	}
	if period.StartCron == "" {
		return table, nil
	}
	if strings.Contains(period.StartCron, "TZ=") {
		return timetable{}, errors.New("activePeriod.startCron: the zone goes in timezone")
	}
	periods, err := cron.ParseStandard(period.StartCron)
	if err != nil {
		return timetable{}, fmt.Errorf("activePeriod.startCron: %w", err)
	}
	if periods.Next(time.Unix(0, 0)).IsZero() {
		return timetable{}, fmt.Errorf("activePeriod.startCron: %q names a date that never comes", period.StartCron)
	}
	if period.Duration != "" {
		table.periods = periods
	}
	return table, nil
}

func (t timetable) ended(now time.Time) bool {
	return !t.end.IsZero() && !now.Before(t.end)
}

// at reports whether the schedule is active, and when that may next change. The zero time means never.
func (t timetable) at(now time.Time) (active bool, until time.Time) {
	switch {
	case t.ended(now):
		return false, time.Time{}
	case now.Before(t.start):
		return false, t.start
	case t.periods == nil:
		return true, t.end
	}
	// The first period that is not over yet.
	begins := t.periods.Next(now.Add(-t.length).In(t.zone))
	if begins.IsZero() {
		return false, t.end
	}
	if opens := begins.Add(-headStart); now.Before(opens) {
		return false, Earliest(opens, t.end)
	}
	return true, Earliest(begins.Add(t.length), t.end)
}

// Earliest returns the earlier time, and reads the zero time as never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
