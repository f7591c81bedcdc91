package container

import (
	"slices"
	"strings"
	"testing"
)

func TestNarrow(t *testing.T) {
	// ALL is Docker's own option, and must change. Any other --gpus must not.
	for _, command := range []string{
		"docker run ALL image",
		"docker create --rm -it ALL image train --gpus all",
		"/usr/bin/docker container run ALL --name x ALL image",
		"docker --context run -D -H unix:///x --log-level=warn run ALL image",
		"sudo -E -u root A=b docker run ALL image",
		"/usr/bin/sudo --user root -- docker run ALL image",
		"docker run -itv /a:/b -eA=b -p 80 --rm=false -d=true ALL image",
		"docker run --newer=1 --newest ALL image",
		"docker run --name --gpus ALL image",
		"docker run ALL",
		"docker run image --gpus all",
		"docker run --rm -it image --gpus=all",
		"docker run -e --gpus=all image",
		"docker run --entrypoint --gpus all",
		"docker run --newer image --gpus all",
		"docker run -- image --gpus all",
		"docker run --gpus 2 image",
		"docker run --gpus",
		"docker exec --gpus all x",
		"echo docker run --gpus all",
		"sudo echo docker run --gpus all",
		"sudo -u", "docker container", "docker", "",
	} {
		for _, spelling := range []string{"--gpus all", "--gpus=all"} {
			for replacement, devices := range map[string][]string{
				`--gpus "device=2,3"`: {"2", "3"}, `--gpus "device=MIG-1f"`: {"MIG-1f"}, "": nil,
			} {
				got, notice := Narrow(strings.Fields(strings.ReplaceAll(command, "ALL", spelling)), devices)
				want := strings.Fields(strings.ReplaceAll(command, "ALL", replacement))
				if !slices.Equal(got, want) || (notice != "") != strings.Contains(command, "ALL") {
					t.Errorf("%s: got %q with notice %q, want %q", command, got, notice, want)
				}
			}
		}
	}
}

func FuzzNarrow(f *testing.F) {
	f.Add("sudo -u x docker -D container run -itv a --gpus all image --gpus all")
	f.Fuzz(func(t *testing.T, command string) {
		args := strings.Split(command, " ")
		got, notice := Narrow(args, []string{"1"})
		if strings.Join(args, " ") != command || slices.Equal(got, args) != (notice == "") {
			t.Fatalf("%q became %q, with notice %q", command, got, notice)
		}
		if again, notice := Narrow(got, []string{"2"}); notice != "" {
			t.Fatalf("%q changed again, to %q", got, again)
		}
	})
}
