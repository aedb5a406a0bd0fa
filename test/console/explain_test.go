//go:build browser

package console_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
)

// holdExplain keeps the page's next question back until release() is called.
const holdExplain = `(() => {
	const send = fetch, held = new Promise((resolve) => (window.release = resolve));
	window.fetch = async (path, options) => (path === "api/explain" && await held, send(path, options));
	return true;
})()`

func (w world) explain(t *testing.T) {
	p := openTab(t, w.browser, w.address, desktop, "light")
	p.await("#regions", "eu-west")
	value := func(id string) string { return evaluate[string](p, `document.getElementById("`+id+`").value`) }

	evaluate[bool](p, holdExplain)
	p.do(chromedp.SendKeys("#fleet", "gmae"), chromedp.SendKeys("#order", "eu-wset, us-east"+kb.Enter))
	p.await("#asked .busy", "Asking")
	evaluate[bool](p, `release(), true`)
	p.await("#plan", `did you mean "game"?`, `did you mean "eu-west"?`, "Fleets:", "lobby", "Regions:", "has no matching server")
	assert.NotContains(t, p.text("#plan"), "looks full")
	assert.NotContains(t, p.text("#asked"), "Asking")
	p.capture(shots + "explain.png")

	p.do(chromedp.Click(`#plan button[value="game"]`))
	p.await("#plan .warn", "eu-wset")
	p.do(chromedp.Click(`#plan button[value="eu-west"]`))
	p.await("#plan > :first-child li", "eu-west")
	assert.Equal(t, []string{"game", "eu-west, us-east"}, []string{value("fleet"), value("order")})

	p.do(chromedp.SendKeys("#fleet", "x"))
	p.await("#asked", "out of date: the request has changed")
	assert.True(t, evaluate[bool](p, `getComputedStyle(document.getElementById("plan")).opacity < 1`))

	p.do(chromedp.Click("summary"), chromedp.SendKeys("#request", " "))
	edited := value("request")
	p.await("#edited", "edited by hand")
	assert.True(t, evaluate[bool](p, `document.getElementById("fleet").disabled && document.getElementById("order").disabled`))
	p.do(chromedp.SendKeys("#namespace", "x"+kb.Enter))
	p.await("#overview", "No policies in")
	assert.Equal(t, edited, value("request"))
	p.do(chromedp.Click("#discard"))
	assert.Contains(t, value("request"), `"`+value("namespace")+`"`)
}
