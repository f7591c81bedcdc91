package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gpurun/internal/test/testbed"
)

// Each shell gets a task with a completion of its own, and a Ctrl-T that writes
// the line down and clears it.
const bashSetup = `source <(gpurun --completion bash)
_tool() { [[ $1 == tool && ${COMP_WORDS[0]} == tool && ${COMP_LINE# } == tool* ]] && COMPREPLY=($(compgen -W '--stable' -- "$2")); }
complete -F _tool tool
bind -x '"\C-t": echo "$READLINE_LINE" >>lines; READLINE_LINE='
`

func TestCompletionInRealShells(t *testing.T) {
	const bashCompletion = "/usr/share/bash-completion/bash_completion"
	const zshSetup = `_tool() { [[ $words[1] == tool ]] && compadd -- --stable }; compdef _tool tool
note() { print -r -- $BUFFER >>lines; BUFFER= }; zle -N note; bindkey -e '^T' note
`
	for name, shell := range map[string]struct {
		command      []string
		needs, setup string
	}{
		"bash":            {[]string{"bash", "--norc"}, "", bashSetup},
		"bash-completion": {[]string{"bash", "--norc"}, bashCompletion, "source " + bashCompletion + "\n" + bashSetup},
		"zsh": {
			[]string{"zsh", "-f"}, "", "autoload compinit; compinit -u -D; source <(gpurun --completion zsh)\n" + zshSetup,
		},
		"zsh-fpath": {
			[]string{"zsh", "-f"}, "",
			"gpurun --completion zsh >_gpurun; fpath+=($PWD); autoload compinit; compinit -u -D\n" + zshSetup,
		},
		"fish": {[]string{"fish", "--no-config"}, "", `set fish_autosuggestion_enabled 0; gpurun --completion fish | source
complete -c tool -f -l stable
bind \t complete; bind \ct 'commandline >>lines; commandline ""'
`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath(shell.command[0]); err != nil {
				t.Skip(shell.command[0], "is not installed")
			}
			if _, err := os.Stat(shell.needs); err != nil && shell.needs != "" {
				t.Skip(shell.needs, "is not installed")
			}
			bed := testbed.New(t)
			bed.Setenv("TERM", "vt100")
			bed.Setenv("PATH", bed.Dir+":"+strings.TrimSpace(outputIn(t, bed, "printenv", "PATH")))
			for file, content := range map[string]string{
				"setup": shell.setup + "echo ready >lines\n", "tool": "", "zebra.txt": "", "zzprogram": "",
			} {
				if err := os.WriteFile(bed.Path(file), []byte(content), 0o755); err != nil {
					t.Fatal(err)
				}
			}
			outputIn(t, bed, "gpurun", "-d", "-n", "0", "gate", "hold")
			complete := completerIn(t, bed, shell.command)
			for _, row := range [][2]string{
				{"gpurun --stat", "us"},
				{"gpurun -n 2 --prio", "rity"},
				{"gpurun --cancel ", "1"},
				{"gpurun -q --wait 7 ", "1"},
				{"gpurun --after 7,", "1"},
				{"gpurun --tty ne", "ver"},
				{"gpurun --tty=al", "ways"},
				{"gpurun --hook i", "nstall"},
				{"gpurun --sweep zeb", "ra.txt"},
				{"gpurun -n 2 zzpro", "gram"},
				{"gpurun tool --sta", "ble"},
				{"gpurun -dn 2 -P1 --name 'a b' tool --sta", "ble"},
				{"gpurun --each lr=1,2 -t 1:30:00 --num=2 tool x --sta", "ble"},
				{"gpurun --release 1 3 -- tool --sta", "ble"},
				{"gpurun -q cat zeb", "ra.txt"},
			} {
				if got := complete(row[0]); got != row[0]+row[1] {
					t.Errorf("%q became %q, not %q", row[0], got, row[0]+row[1])
				}
			}
		})
	}
}

func outputIn(t *testing.T, bed *testbed.Bed, program string, args ...string) string {
	t.Helper()
	out, err := bed.Command(program, args...).Output()
	if err != nil {
		t.Fatalf("%s %q: %v", program, args, err)
	}
	return string(out)
}

// completerIn starts the shell on a terminal, and returns what types a line and a Tab there.
func completerIn(t *testing.T, bed *testbed.Bed, shell []string) func(typed string) string {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { keyboard.Close() })
	fd := int(keyboard.Fd())
	check(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 200}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	check(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	defer terminal.Close()
	cmd := bed.Command(shell[0], shell[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = terminal, terminal, terminal, true
	check(cmd.Start())
	go func() {
		_, _ = io.Copy(io.Discard, keyboard)
		_ = cmd.Wait()
	}()

	written := 0
	press := func(keys string) string {
		_, err := keyboard.WriteString(keys)
		check(err)
		var lines []string
		written++
		testbed.Eventually(t, fmt.Sprintf("the shell to answer %q", keys), func() bool {
			text, _ := os.ReadFile(bed.Path("lines"))
			lines = strings.Split(string(text), "\n")
			return len(lines) > written
		})
		return strings.TrimSpace(lines[written-1])
	}
	press("source ./setup\n")
	return func(typed string) string { return press(typed + "\t\x14") }
}
