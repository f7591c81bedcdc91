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
		"docker run -- image --gpus all",
		"timeout -k 5 1h env -u A B=c nice -n 5 docker run ALL image",
		"docker run --gpus",
		"docker exec --gpus all x",
		"sudo -u", "timeout", "docker container", "docker", "",
	} {
		for _, spelling := range []string{"--gpus all", "--gpus=all", "--gpus 1", "--gpus=count=2"} {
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

func TestOtherWaysToAskForGPUs(t *testing.T) {
	const same, warned = "", "warning"
	for command, want := range map[string]string{
		"podman run --gpus all image":                                  "podman run --device nvidia.com/gpu=2 --device nvidia.com/gpu=3 image",
		"env docker run --device=nvidia.com/gpu=all image":             "env docker run --device nvidia.com/gpu=2 --device nvidia.com/gpu=3 image",
		"docker run --runtime=nvidia --rm image":                       "docker run --runtime=nvidia --rm -e NVIDIA_VISIBLE_DEVICES=2,3 image",
		"docker run --runtime nvidia --env NVIDIA_VISIBLE_DEVICES=all": "docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=2,3",
		`docker run --gpus "device=3,2" image`:                         same,
		"docker run --device /dev/fuse --runtime runc image":           same,
		"sh -c docker run --gpus device=$CUDA_VISIBLE_DEVICES image":   same,
		"python run.py --gpus all":                                     same,
		"docker run --gpus device=0 image":                             warned,
		"docker run --gpus all,capabilities=utility image":             warned,
		"podman run --device nvidia.com/gpu=0 image":                   warned,
		"docker run --runtime=nvidia -e NVIDIA_VISIBLE_DEVICES=0 x":    warned,
		"docker run --newer image --gpus all":                          warned,
		"sh -c docker run --gpus all image":                            warned,
		"sudo echo docker run --gpus all":                              warned,
	} {
		args, notice := Narrow(strings.Fields(command), []string{"2", "3"})
		got := strings.Join(args, " ")
		if got == command {
			got, _, _ = strings.Cut(notice, ":")
		}
		if got != want || (notice == "") != (want == same) {
			t.Errorf("%s: got %q with notice %q, want %q", command, args, notice, want)
		}
	}
}

func FuzzNarrow(f *testing.F) {
	f.Add("sudo -u x docker -D container run -itv a --gpus all image --gpus all")
	f.Fuzz(func(t *testing.T, command string) {
		args := strings.Split(command, " ")
		got, notice := Narrow(args, []string{"1"})
		if strings.Join(args, " ") != command || !slices.Equal(got, args) && notice == "" {
			t.Fatalf("%q became %q, with notice %q", command, got, notice)
		}
		if again, _ := Narrow(got, []string{"2"}); !slices.Equal(again, got) {
			t.Fatalf("%q changed again, to %q", got, again)
		}
	})
}
