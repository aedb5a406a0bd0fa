package simulate

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/spelling"
)

// The layout, in pixels.
const (
	pageWidth, headHeight = 1080, 104
	left, chartWidth      = 92, 952
	panelHeight           = 452
	serversHeight         = 160
	stripHeight           = 64
	captionHeight         = 30
)

// The colours differ in lightness as well as hue. The page has its own background, so it can be read where the query is ignored.
const style = `text{font:12px sans-serif;fill:#444c56}.title{font-size:15px;font-weight:bold;fill:#1f2328}
.page{fill:#fff}.grid{stroke:#d8dee4}.axis{stroke:#6e7781}
.busy{fill:#a6c8ec}.spare{fill:#e69f00}.missed{fill:#c4262e}.demand{fill:none;stroke:#1f2328;stroke-width:1}
@media (prefers-color-scheme:dark){text{fill:#b6bfc9}.title{fill:#f0f3f6}.page{fill:#0d1117}.grid{stroke:#30363d}.axis{stroke:#8b949e}
.busy{fill:#27527f}.missed{fill:#ff7b72}.demand{stroke:#f0f3f6}}`

// drawing is an SVG in the making.
type drawing struct {
	bytes.Buffer
	timeline
}

// chart is one frame, whose axis of values runs from 0 to top.
type chart struct {
	*drawing
	bottom, height, top float64
}

// Plot draws demand, servers and misses as SVG, with a panel for each autoscaler. The panels share their scales.
func (r *Report) Plot() []byte {
	d := &drawing{timeline: newTimeline(r.trace.Matches)}
	demand := d.newSeries()
	for _, match := range r.trace.Matches {
		d.add(demand, 1, match.Start, match.Start.Add(match.Length))
	}
	mostServers, mostSpare, mostMissed := slices.Max(demand), 0.0, 0.0
	for i := range r.runs {
		one := &r.runs[i]
		mostServers = max(mostServers, slices.Max(one.servers()))
		mostSpare, mostMissed = max(mostSpare, slices.Max(one.spare)), max(mostMissed, slices.Max(one.missed))
	}

	heading, height := r.heading(), headHeight+panelHeight*len(r.runs)
	fmt.Fprintf(d, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n",
		pageWidth, height)
	fmt.Fprintf(d, "<title>Demand, servers and misses: %s</title>\n<style>%s</style>\n", escape(heading[0]), style)
	d.rect("page", 0, 0, pageWidth, float64(height))
	d.text(`class="title"`, left, 28, heading[0])
	d.text("", left, 48, heading[1])
	d.legend(74)
	for i := range r.runs {
		one, y := &r.runs[i], float64(headHeight+panelHeight*i)
		d.text(`class="title"`, left, y+14, spelling.Clip(one.Name)+": "+policyName(one.Policy))
		d.text(`text-anchor="end"`, left+chartWidth, y+42, fmt.Sprintf("%d missed (%s), %s spare hours (%s of all)",
			one.Missed, one.missRate(), hours(one.SpareHours), one.spareShare()))

		c := d.chart(y+20, serversHeight, mostServers, "servers", "Demand and servers, mean over "+spell(d.width))
		c.area("spare", one.servers())
		c.area("busy", one.busy)
		fmt.Fprintf(d, `<path class="demand" d="M%s"/>`+"\n", c.points(demand))
		c = d.chart(c.bottom, stripHeight, mostSpare, "servers", "Spare servers alone")
		c.area("spare", one.spare)
		c = d.chart(c.bottom, stripHeight, mostMissed, "matches", "Missed in each "+strings.TrimPrefix(spell(d.width), "1 "))
		c.bars("missed", one.missed)
		d.timeLabels(c.bottom)
	}
	d.WriteString("</svg>\n")
	return d.Bytes()
}

func (o *outcome) servers() []float64 {
	all := slices.Clone(o.busy)
	for i, spare := range o.spare {
		all[i] += spare
	}
	return all
}

func (d *drawing) legend(y float64) {
	d.line("demand", left, y-4, left+18, y-4)
	d.text("", left+24, y, "Demand: matches running, had none been missed")
	for i, key := range [][2]string{{"busy", "Busy servers"}, {"spare", "Spare: Ready or starting"}, {"missed", "Missed matches"}} {
		x := left + []float64{360, 500, 710}[i]
		d.rect(key[0], x, y-10, 18, 12)
		d.text("", x+24, y, key[1])
	}
}

// chart draws a caption and a grid below y.
func (d *drawing) chart(y, height, most float64, unit, caption string) chart {
	step := roundCount(most / math.Floor(height/32))
	c := chart{d, y + captionHeight + height, height, step * max(math.Ceil(most/step), 1)}
	d.text("", left, y+captionHeight-8, caption)
	d.text(fmt.Sprintf(`text-anchor="middle" transform="translate(20 %.1f) rotate(-90)"`, c.bottom-height/2), 0, 0, unit)
	for value := 0.0; value <= c.top; value += step {
		d.line("grid", left, c.y(value), left+chartWidth, c.y(value))
		d.text(`text-anchor="end"`, left-8, c.y(value)+4, strconv.FormatFloat(value, 'f', 0, 64))
	}
	for _, tick := range d.ticks() {
		d.line("grid", d.x(tick.Sub(d.from)), c.bottom-height, d.x(tick.Sub(d.from)), c.bottom)
	}
	d.line("axis", left, c.bottom, left+chartWidth, c.bottom)
	return c
}

// roundCount is the least of 1, 2, 5, 10, 20 and so on that is not below a number.
func roundCount(least float64) float64 {
	for power := 1.0; ; power *= 10 {
		for _, digit := range []float64{1, 2, 5} {
			if digit*power >= least {
				return digit * power
			}
		}
	}
}

func (d *drawing) tickStep() time.Duration { return roundTime(d.span(), 9) }

func (d *drawing) ticks() (ticks []time.Time) {
	for at := d.from.Add(-1).Truncate(d.tickStep()).Add(d.tickStep()); !at.After(d.to); at = at.Add(d.tickStep()) {
		ticks = append(ticks, at)
	}
	return ticks
}

func (d *drawing) timeLabels(y float64) {
	layout := "Jan 2 15:04"
	if step := d.tickStep(); step >= day {
		layout = "Mon Jan 2"
	} else if step < time.Minute {
		layout = time.TimeOnly
	}
	for _, tick := range d.ticks() {
		d.text(`text-anchor="middle"`, d.x(tick.Sub(d.from)), y+18, tick.Format(layout))
	}
	d.text(`text-anchor="middle"`, left+chartWidth/2, y+36, "time (UTC)")
}

func (d *drawing) x(since time.Duration) float64 {
	span := max(d.span(), 1)
	return left + chartWidth*float64(min(since, span))/float64(span)
}

func (c chart) y(value float64) float64 { return c.bottom - c.height*value/c.top }

// points puts each value in the middle of its bin, and carries the first and last to the edges.
func (c chart) points(values []float64) string {
	var points strings.Builder
	fmt.Fprintf(&points, "%d %.1f", left, c.y(values[0]))
	for i, value := range values {
		fmt.Fprintf(&points, " %.1f %.1f", c.x(c.width*time.Duration(i)+c.width/2), c.y(value))
	}
	fmt.Fprintf(&points, "H%d", left+chartWidth)
	return points.String()
}

func (c chart) area(class string, values []float64) {
	fmt.Fprintf(c, `<path class="%s" d="M%s V%.1f H%d Z"/>`+"\n", class, c.points(values), c.bottom, left)
}

// bars keeps the least value in sight.
func (c chart) bars(class string, values []float64) {
	for i, value := range values {
		if value > 0 {
			from, to, height := c.x(c.width*time.Duration(i)), c.x(c.width*time.Duration(i+1)), max(c.bottom-c.y(value), 2)
			c.rect(class, from, c.bottom-height, max(to-from, 2), height)
		}
	}
}

func (d *drawing) rect(class string, x, y, width, height float64) {
	fmt.Fprintf(d, `<rect class="%s" x="%.1f" y="%.1f" width="%.1f" height="%.1f"/>`+"\n", class, x, y, width, height)
}

func (d *drawing) line(class string, x1, y1, x2, y2 float64) {
	fmt.Fprintf(d, `<path class="%s" d="M%.1f %.1f %.1f %.1f"/>`+"\n", class, x1, y1, x2, y2)
}

func (d *drawing) text(attributes string, x, y float64, text string) {
	fmt.Fprintf(d, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, escape(text))
}

func escape(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(display.Text(text))) // a strings.Builder cannot fail
	return escaped.String()
}
