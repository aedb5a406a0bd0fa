//go:build browser

package console_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func startBrowser(t *testing.T) context.Context {
	path, err := exec.LookPath("chromium")
	require.NoError(t, err, "these tests need chromium on PATH")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Chromium looks up its maker's hosts at every start.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeBrowser := chromedp.NewContext(ctx)
	t.Cleanup(closeBrowser)
	require.NoError(t, chromedp.Do(ctx, chromedp.Navigate("about:blank")))
	return ctx
}

// tab fails its test if the page throws, breaks its content policy, or asks another origin for anything.
type tab struct {
	*testing.T
	ctx context.Context
}

func openTab(t *testing.T, browser context.Context, address string, width int64, scheme string) tab {
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, cancel := context.WithTimeout(ctx, 4*time.Minute)
	page, err := url.Parse(address)
	require.NoError(t, err)
	var mu sync.Mutex
	var requests int
	var problems []string
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch event := event.(type) {
		case *network.EventRequestWillBeSent:
			if requests++; !strings.HasPrefix(event.Request.URL, "http://"+page.Host+"/") {
				problems = append(problems, "a request for "+event.Request.URL)
			}
		case *runtime.EventExceptionThrown:
			problems = append(problems, fmt.Sprintf("%s %+v", event.ExceptionDetails.Text, event.ExceptionDetails.Exception))
		case *log.EventEntryAdded:
			if !strings.Contains(event.Entry.URL, "/api/") { // the page shows those failures itself
				problems = append(problems, event.Entry.Text)
			}
		}
	}))
	t.Cleanup(func() {
		closeTab()
		cancel()
		mu.Lock()
		defer mu.Unlock()
		assert.Positive(t, requests, "the browser reported no request at all")
		assert.Empty(t, problems)
	})
	_, err = chromedp.Call(ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(t, err)
	p := tab{t, ctx}
	p.do(chromedp.EmulateViewport(width, 800), chromedp.Navigate(address))
	return p
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	require.NoError(p, chromedp.Do(p.ctx, steps...))
}

func (p tab) press(keys string) { p.do(chromedp.KeyEvent(keys)) }

func evaluate[T any](p tab, script string) T {
	p.Helper()
	result, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](script))
	require.NoError(p, err)
	return result
}

func (p tab) text(selector string) string {
	return evaluate[string](p, fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))
}

// await waits until the first element that matches shows each of the texts.
func (p tab) await(selector string, texts ...string) {
	p.Helper()
	sandboxtest.Eventually(p, selector, func() error {
		shown := p.text(selector)
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("%q is not in %q", text, shown)
			}
		}
		return nil
	})
}

func (p tab) awaitRefresh() {
	p.Helper()
	before := p.text("#regions-note")
	sandboxtest.Eventually(p, "a refresh", func() error {
		if p.text("#regions-note") == before {
			return fmt.Errorf("it still says %q", before)
		}
		return nil
	})
}

func (p tab) paste() {
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"paste"}})
	require.NoError(p, err)
}

func (p tab) capture(path string) {
	p.save(chromedp.FullScreenshot(100), path)
}

func (p tab) captureDownTo(selector, path string) {
	bottom := evaluate[float64](p, fmt.Sprintf(`document.querySelector(%q).getBoundingClientRect().bottom`, selector))
	p.do(chromedp.EmulateViewport(desktop, int64(bottom)+20))
	p.save(chromedp.CaptureScreenshot(), path)
}

func (p tab) save(screenshot chromedp.Action[[]byte], path string) {
	picture, err := chromedp.Run(p.ctx, screenshot)
	require.NoError(p, err)
	require.NoError(p, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(p, os.WriteFile(path, picture, 0o644))
}

func (p tab) requireFits() {
	p.Helper()
	require.Empty(p, evaluate[[]string](p, `[...document.querySelectorAll("body *")]
		.filter((e) => e.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
		.map((e) => e.outerHTML.slice(0, 80))`), "these stick out")
}

// faintText lists the text whose contrast with its background is under WCAG's 4.5.
const faintText = `(() => {
	const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	const luminance = (colour) => {
		canvas.fillStyle = colour;
		canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	const behind = (e) => getComputedStyle(e).backgroundColor === "rgba(0, 0, 0, 0)"
			? behind(e.parentElement) : getComputedStyle(e).backgroundColor;
	return [...document.querySelectorAll("body *")].filter((e) => {
		const ratio = luminance(getComputedStyle(e).color) / luminance(behind(e));
		return e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType === Node.TEXT_NODE && n.data.trim())
				&& Math.max(ratio, 1 / ratio) < 4.5;
	}).map((e) => e.textContent);
})()`
