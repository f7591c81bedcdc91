package web

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gpurun/internal/sys/proc"
	"gpurun/internal/test/testbed"
)

// browser is one tab of a headless Chromium, driven through its DevTools pipe.
type browser struct {
	t          *testing.T
	commands   *os.File
	answers    *bufio.Reader
	lastID     int
	session    string
	complaints []string // exceptions, and what the content security policy refused
}

type object = map[string]any

func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skip("the page is not tested, because there is no chromium on PATH")
	return ""
}

func openBrowser(s *site, program string) *browser {
	t := s.t
	cmd := s.Command(program, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
		"--disable-background-networking", "--disable-component-update",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-pipe", "--user-data-dir="+s.Path("chromium"))
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it refuses to start without
	}
	theirInput, commands, err := os.Pipe()
	must(t, err)
	answers, theirOutput, err := os.Pipe()
	must(t, err)
	cmd.ExtraFiles = []*os.File{theirInput, theirOutput}
	must(t, cmd.Start())
	chromium := proc.Child(cmd.Process.Pid)
	theirInput.Close()
	theirOutput.Close()
	t.Cleanup(func() {
		_ = chromium.SignalGroup(syscall.SIGKILL)
		_ = cmd.Wait()
		commands.Close()
		answers.Close()
	})
	must(t, answers.SetReadDeadline(time.Now().Add(5*testbed.Patience)))
	b := &browser{t: t, commands: commands, answers: bufio.NewReader(answers)}
	tab := b.call("Target.createTarget", object{"url": "about:blank"})["targetId"]
	b.session = b.call("Target.attachToTarget", object{"targetId": tab, "flatten": true})["sessionId"].(string)
	b.call("Runtime.enable", object{})
	b.call("Log.enable", object{})
	b.call("Emulation.setTimezoneOverride", object{"timezoneId": "Pacific/Honolulu"}) // no server here is in it
	b.call("Page.navigate", object{"url": s.url})
	return b
}

func (b *browser) call(method string, params object) object {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, err := json.Marshal(command)
	must(b.t, err)
	_, err = b.commands.Write(append(text, 0))
	must(b.t, err)
	for {
		text, err := b.answers.ReadString(0)
		must(b.t, err)
		var message struct {
			ID            int
			Method        string
			Result, Error object
		}
		must(b.t, json.Unmarshal([]byte(strings.TrimSuffix(text, "\x00")), &message))
		switch {
		case message.Error != nil && method != "Runtime.evaluate": // which fails while the page loads
			b.t.Fatalf("%s: %v", method, message.Error)
		case message.ID == b.lastID:
			return message.Result
		case message.Method == "Runtime.exceptionThrown" || message.Method == "Log.entryAdded":
			b.complaints = append(b.complaints, text)
		}
	}
}

func (b *browser) evaluate(expression string) any {
	result, _ := b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true})["result"].(object)
	return result["value"]
}

func (b *browser) await(condition string) {
	b.t.Helper()
	testbed.Eventually(b.t, condition, func() bool { return b.evaluate(condition) == true })
}

func (b *browser) awaitText(id, text string) {
	b.t.Helper()
	b.await("document.getElementById('" + id + "').textContent.includes(" + strconv.Quote(text) + ")")
}

func (b *browser) becomePhone() {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": true})
}

// tap clicks a point of an element, given in parts of its width and height, as a mouse would.
func (b *browser) tap(selector string, across, down float64) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q) !== null", selector))
	box := b.evaluate(fmt.Sprintf("document.querySelector(%q).getBoundingClientRect().toJSON()", selector)).(object)
	x, y := box["x"].(float64)+across*box["width"].(float64), box["y"].(float64)+down*box["height"].(float64)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", object{"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1})
	}
}

// awaitAll waits until the elements that a selector picks have these texts.
func (b *browser) awaitAll(selector string, texts ...string) {
	b.t.Helper()
	expression := fmt.Sprintf(`[...document.querySelectorAll(%q)].map((node) => node.textContent).join("|")`, selector)
	var got any
	defer func() {
		if got != strings.Join(texts, "|") {
			b.t.Logf("%s is %q", selector, got)
		}
	}()
	testbed.Eventually(b.t, strings.Join(texts, "|"), func() bool {
		got = b.evaluate(expression)
		return got == strings.Join(texts, "|")
	})
}

func TestPageInABrowser(t *testing.T) {
	program := findChromium(t)
	s := newSite(t)
	b := openBrowser(s, program)
	b.awaitText("summary", "2 of 2 GPUs free")
	b.awaitText("queue", "Nobody is waiting")
	b.evaluate("window.notReloaded = true")

	const name, argument = `<img src=x onerror="window.ran=1">`, "</script><script>window.ran=1</script>"
	s.gpurun("-d", "-n", "2", "--name", name, "gate", "hold")
	s.gpurun("-d", "echo", argument, "\u202e"+strings.Repeat("wide", 100))
	b.awaitText("summary", "0 of 2 GPUs free, 1 job waiting")
	b.awaitText("gpus", name)
	b.awaitText("queue", argument+`' '\u202ewide`)
	b.awaitText("queue", s.at(s.get("/api/status"), "jobs.1.reason"))
	b.awaitText("timeline", name)
	b.click(".span.was")
	b.awaitText("picked", "Job 1: "+name)
	b.await("!window.ran && document.images.length === 0 && document.scripts.length === 1")

	b.becomePhone()
	b.await("innerWidth === 360 && document.documentElement.scrollWidth <= 360")
	const dark = `parseInt(getComputedStyle(document.body).backgroundColor.slice("rgb(".length)) < 64`
	b.await("!(" + dark + ")")
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": "dark"}}})
	b.await(dark)

	s.Open("hold")
	b.awaitText("summary", "2 of 2 GPUs free")
	b.await(`document.querySelector('#usage [data-label="Jobs"]').textContent === "2"`)
	b.click(`#periods [value="7d"]`)
	b.awaitText("period", "7d")
	if len(b.complaints) > 0 {
		t.Errorf("the browser complained: %s", b.complaints)
	}

	must(t, proc.Child(s.server.Process.Pid).Signal(syscall.SIGINT))
	b.awaitText("pulse", "Offline")
	b.await("window.notReloaded")
}
