package terminal

import (
	"bytes"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzUntranslate(f *testing.F) {
	for _, seed := range []string{"", "a\nb", "\r\n", "\r", "\r\r\n\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, written []byte) {
		if got := untranslate(bytes.ReplaceAll(written, []byte("\n"), []byte("\r\n"))); !bytes.Equal(got, written) {
			t.Errorf("%q came back as %q", written, got)
		}
	})
}

func TestReadOutputKeepsALineEndWhole(t *testing.T) {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	for size := 20; size < 40; size++ {
		writeAll(pipe[1], []byte(strings.Repeat("a\r\nb\r\r\n", 30)), forever)
		var got []byte
		for data := []byte{}; data != nil; data, _ = readOutput(pipe[0], make([]byte, size)) {
			got = append(got, untranslate(data)...)
		}
		if string(got) != strings.Repeat("a\nb\r\n", 30) {
			t.Errorf("with a buffer of %d: %q", size, got)
		}
	}
}
