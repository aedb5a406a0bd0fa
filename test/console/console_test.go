//go:build browser

// Package console_test drives the console in headless Chromium, against the demo's regions.
// Its screenshots are left in bin/screenshots.
package console_test

import (
	"context"
	"flag"
	"fmt"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/demo"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

var portrait = flag.String("portrait", "", "play a minute of matches, and save the page to this PNG file")

const (
	shots          = "../../bin/screenshots/"
	desktop, phone = 1360, 360
	entryServers   = 12
	drainNorth     = "billet drain eu-north -n default --context eu-west --context eu-north --context us-east"
	secret         = "s3cret-of-the-match"
)

type world struct {
	*sandbox.Federation
	browser context.Context
	billet  billetv1.AllocatorClient
	address string
	north   *link.Link
}

func startWorld(t *testing.T, replicas int) world {
	first := demo.Regions[0]
	first.Allocators = replicas
	first.Servers, first.Simulated, first.ControllerArgs = entryServers, true, []string{"--namespaces=" + sandbox.Namespace}
	w := world{Federation: sandboxtest.Federation(t, first), browser: startBrowser(t)}
	entry := w.Regions[0].Allocators[0]
	w.billet, w.address = billetv1.NewAllocatorClient(sandboxtest.Dial(t, w.Federation, entry.Addr)), "http://"+entry.ConsoleAddr+"/"
	return w
}

func TestConsole(t *testing.T) {
	w := startWorld(t, 1)
	entry := w.Regions[0].Allocators[0]
	servers := 30
	if *portrait != "" {
		servers = 140
	}
	w.north = w.addRegion(t, demo.Regions[1], 20*time.Millisecond, servers)
	w.addRegion(t, demo.Regions[2], 80*time.Millisecond, servers/2)
	w.addFleets(t)

	t.Run("an outage shows up live, with its cause and its cure, and so does demand", func(t *testing.T) {
		p := openTab(t, w.browser, w.address, desktop, "dark")
		p.await("#overview", "3 regions healthy")
		p.await(".region:last-child", "us-east", " ms")
		p.await("#regions", "eu-west", "local", "eu-north", "75%", " ms")
		p.await("#stock", fmt.Sprintf("%d ready · 0 matches", servers))
		p.await("#traffic-note", "its one allocator replica")
		p.await("#recent", "Nothing yet")
		w.waitForRanked(t, 5)
		w.play(p)
		p.await("#overview", "1 of 3 regions needs attention", "eu-north: unreachable")
		p.await(".region", "eu-north", "Unreachable", "check that its allocator runs")
		p.await("#commands", drainNorth)
		p.await("#flows", "eu-north", "Where wanted", "Elsewhere", "No server")
		p.await("#latency", "in steps of 2 s", "Last minute:")
		p.await("#share", "% actual · 75% intended", "% actual · 25% intended", "· 0% intended")
		p.await("#outcomes", "Allocated", "No server")
		p.await("#recent", "No server", "eu-west allocated", "seed-")
		assert.NotContains(t, p.text("body"), secret)
		assert.Positive(t, evaluate[float64](p, `document.querySelector("#outcomes rect.ok").getBoundingClientRect().height`))
		assert.Regexp(t, `^M[\d.]+ [\d.]+h0`, evaluate[string](p, `document.querySelector("#latency path").getAttribute("d")`))
		requireFleets(p)
		if *portrait != "" {
			p.captureDownTo(".charts", *portrait)
		}
	})
	t.Run("light and dark, wide and narrow", w.looks)
	t.Run("by keyboard alone", w.keyboard)
	t.Run("explain", w.explain)
	t.Run("hostile names stay text", w.hostileNames)
	t.Run("old news is marked as old", func(t *testing.T) {
		p := openTab(t, w.browser, w.address, desktop, "light")
		p.await("#regions", "eu-west")
		require.NoError(t, entry.Stop(), "an open page holds up no shutdown")
		p.await("#overview", "No news since", "port-forward")
		assert.True(t, evaluate[bool](p, `getComputedStyle(document.querySelector(".live")).opacity < 1`))
		require.NoError(t, entry.Start(t.Context()))
		p.await("#overview", "attention")
	})
}

// play asks for matches in rounds, and cuts eu-north off before the last ones. For the portrait, the page sets the pace.
func (w world) play(p tab) {
	t, rounds, afterCut := p.T, 4, 2
	if *portrait != "" {
		rounds, afterCut = 26, 5
	}
	allocate := func(i int, fleet string) error {
		request := sandbox.Request()
		request.GameServerSelectors[0].MatchLabels["agones.dev/fleet"] = fleet
		request.Metadata = &allocation.MetaPatch{Annotations: map[string]string{"password": secret}}
		_, err := w.billet.Allocate(t.Context(), &billetv1.AllocateRequest{Allocation: request, Key: fmt.Sprint(secret, i)})
		return err
	}
	const perRound = 6
	for round := range rounds {
		if round == rounds-afterCut {
			assert.ErrorContains(t, allocate(-1, "no-such-fleet"), "no available GameServer")
			w.north.Cut()
		}
		var playing sync.WaitGroup
		for i := range perRound {
			playing.Go(func() { assert.NoError(t, allocate(round*perRound+i, sandbox.Fleet)) })
		}
		playing.Wait()
		if *portrait != "" {
			p.awaitRefresh()
		}
	}
}

func (w world) looks(t *testing.T) {
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		for _, width := range []int64{desktop, phone} {
			name := fmt.Sprintf("%s-%d", scheme, width)
			t.Run(name, func(t *testing.T) {
				p := openTab(t, w.browser, w.address, width, scheme)
				p.await("#recent", "allocated")
				p.do(chromedp.Click("#ask"))
				p.await("#plan", "eu-west")
				p.capture(shots + name + ".png")
				p.requireFits()
				assert.Empty(t, evaluate[[]string](p, faintText))
				backgrounds[evaluate[string](p, `getComputedStyle(document.body).backgroundColor`)] = true
			})
		}
	}
	assert.Len(t, backgrounds, 2)
}

func (w world) keyboard(t *testing.T) {
	p := openTab(t, w.browser, w.address, desktop, "dark")
	p.await("#recent", "Allocated")
	next := func(want string) {
		t.Helper()
		p.press(kb.Tab)
		require.Equal(t, want, evaluate[string](p, `document.activeElement.id || document.activeElement.localName`))
		require.Equal(t, "solid", evaluate[string](p, `getComputedStyle(document.activeElement).outlineStyle`))
	}
	next("namespace")
	next("pause")
	p.press(kb.Enter)
	p.await("#pause", "Resume")
	p.await(".overview.warn", "Paused", "when it said: ")
	assert.Equal(t, "Paused · Billet", evaluate[string](p, `document.title`))
	p.press(kb.Enter)
	p.await("#pause", "Pause")
	p.await("#overview", "attention")
	next("button")
	p.press(kb.Enter)
	p.await("#copied", "Copied")
	p.awaitRefresh()
	assert.Equal(t, drainNorth, strings.TrimSpace(evaluate[string](p, `getSelection().toString()`)), "a refresh leaves it selected")
	next("contexts")
	p.press("gke_eu, it's")
	p.await(".command", `-n default --context gke_eu --context 'it'\''s'`)
	evaluate[bool](p, `localStorage.clear(), true`)
	next("troubled")
	p.press(" ")
	p.await("#recent", "No server")
	assert.NotContains(t, p.text("#recent"), "Allocated")
	next("recent")
	next("fleet")
	p.press("game")
	next("order")
	p.press("us-east, eu-west, mars" + kb.Enter)
	p.await("#plan li", "us-east")
	p.await("#plan .warn", `no policy has the region "mars"`)
	next("ask")
	next("summary")
	p.press(kb.Enter)
	next("request")
	p.paste()
	assert.Contains(t, evaluate[string](p, `document.activeElement.value`), drainNorth)
}

func (w world) hostileNames(t *testing.T) {
	const markup = `<img src=/x onerror=alert(1)>'"><b id=injected>`
	name := "-" + markup + "$(echo x)" + strings.Repeat("w", 120)
	require.NoError(t, w.Regions[0].Client.Create(t.Context(), &multiclusterv1.GameServerAllocationPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: "hostile", Labels: map[string]string{"hostile": "yes"}},
		Spec: multiclusterv1.PolicySpec{Priority: 1, Weight: 1, ConnectionInfo: multiclusterv1.ConnectionInfo{
			ClusterName: name, Namespace: sandbox.Namespace, SecretName: "missing", AllocationEndpoints: []string{w.Regions[0].Endpoint.Addr()},
		}},
	}))
	w.sayAsAutoscaler(t, name)
	requireClean := func(p tab) {
		assert.Zero(t, evaluate[int](p, `document.querySelectorAll("#injected, main img").length`))
		p.requireFits()
	}

	p := openTab(t, w.browser, w.address, phone, "light")
	for _, part := range []string{"#overview", "#regions", "#supply", "#share", "#stock"} {
		p.await(part, name)
	}
	request := sandbox.Request()
	request.GameServerSelectors[0].MatchLabels["map"] = "none"
	_, err := w.billet.Allocate(t.Context(), &billetv1.AllocateRequest{Allocation: request})
	require.Error(t, err)
	p.await("#recent", name)
	p.do(chromedp.Click("#ask"))
	p.await("#plan", name)
	requireClean(p)
	p.capture(shots + "hostile.png")

	command := evaluate[string](p, `[...document.querySelectorAll(".command")].map((e) => e.textContent).find((t) => t.includes(" -- "))`)
	shell := exec.Command("sh", "-c", `billet() { printf '%s\n' "$@"; }; `+command)
	shell.Dir = t.TempDir()
	words, err := shell.Output()
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(words), "drain\n-n\ndefault\n--context\neu-west\n"), string(words))
	assert.Contains(t, string(words), "\n--context\n\""+strings.ReplaceAll(name, `"`, `""`)+"\"\n", "the flag's value is CSV")
	assert.True(t, strings.HasSuffix(string(words), "\n--\n"+name+"\n"), string(words))

	p.do(chromedp.SendKeys("#fleet", "<b id=injected>"+kb.Enter))
	p.await("#plan", "matchLabels", "<b id=injected>")
	requireClean(p)

	p = openTab(t, w.browser, w.address+"?namespace="+url.QueryEscape(markup), phone, "dark")
	p.await("#overview", "<img src=/x", "cannot be a namespace")
	requireClean(p)
}
