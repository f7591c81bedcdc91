package container

import (
	"os"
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
				got, notice := Narrow(strings.Fields(strings.ReplaceAll(command, "ALL", spelling)), devices, false)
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
		"podman run --gpus all image": "podman run --gpus 2 --gpus 3 -e " +
			"NVIDIA_VISIBLE_DEVICES=2,3 image",
		"podman --remote run --gpus 3 image": same,
		"podman run --gpus 0 image": "podman run --gpus 2 --gpus 3 -e " +
			"NVIDIA_VISIBLE_DEVICES=2,3 image",
		`nerdctl -n x run --gpus 1,"capabilities=compute,utility" image`: `nerdctl -n x run --gpus "device=2,3","capabilities=compute,utility" image`,
		"docker run --privileged -e CUDA_VISIBLE_DEVICES image":          same,
		"docker run --privileged image":                                  warned,
		"docker compose -f x.yml up":                                     warned,
		"docker compose ps":                                              same,
		"env docker run --device=nvidia.com/gpu=all image": "env docker run --device nvidia.com/gpu=2 " +
			"--device nvidia.com/gpu=3 image",
		"docker run --runtime=nvidia --rm image": "docker run --runtime=nvidia --rm -e " +
			"NVIDIA_VISIBLE_DEVICES=2,3 image",
		"docker run --runtime nvidia --env NVIDIA_VISIBLE_DEVICES=all": "docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=2,3",
		`docker run --gpus "device=3,2" image`:                         same,
		"docker run --device /dev/fuse --runtime runc image":           same,
		"sh -c docker run --gpus device=$CUDA_VISIBLE_DEVICES image":   same,
		"python run.py --gpus all":                                     same,
		"docker run --gpus device=0 image":                             warned,
		"docker run --gpus all,capabilities=utility image":             `docker run --gpus "device=2,3",capabilities=utility image`,
		"podman run --device nvidia.com/gpu=0 image":                   warned,
		"docker run --runtime=nvidia -e NVIDIA_VISIBLE_DEVICES=0 x":    warned,
		"docker run --newer image --gpus all":                          warned,
	} {
		args, notice := Narrow(strings.Fields(command), []string{"2", "3"}, false)
		got := strings.Join(args, " ")
		if got == command {
			got, _, _ = strings.Cut(notice, ":")
		}
		if got != want || (notice == "") != (want == same) {
			t.Errorf("%s: got %q with notice %q, want %q", command, args, notice, want)
		}
	}
}

func TestMark(t *testing.T) {
	const job, kept, removed = "--label=gpurun.job=T", " --label=gpurun.detached=keep", " --label=gpurun.detached=remove"
	for _, row := range []struct {
		command, want string
		alone         bool
	}{
		{"docker run --rm image -d", "docker run " + job + " --rm image -d", true},
		{"docker run -vdata:/d --detach=false x", "docker run " + job + " -vdata:/d --detach=false x", true},
		{"sudo docker run -itd --rm --name n x --rm", "sudo docker run " + job + removed + " -itd --name n x --rm", true},
		{"podman run --detach --rm x", "podman run " + job + removed + " --detach x", false},
		{"podman run -d --rm --name n x", "podman run " + job + kept + " -d --rm --name n x", false},
		{"docker create --newer x", "docker create " + job + " --newer x", true},
		{"docker build .", "docker build .", true},
	} {
		if got := strings.Join(Mark(strings.Fields(row.command), "T", row.alone), " "); got != row.want {
			t.Errorf("%s: got %s, want %s", row.command, got, row.want)
		}
	}
}

func TestOwnCallsReachTheSameEngine(t *testing.T) {
	c := read(strings.Fields("timeout 1h sudo -u x env DOCKER_HOST=h nice docker --context c -D container run -d image"))
	if got, want := strings.Join(c.reach, " "), "sudo -n -u x env DOCKER_HOST=h docker --context c -D"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDockerMayBePodman(t *testing.T) {
	dir := t.TempDir()
	for script, want := range map[string]bool{`exec /usr/bin/podman "$@"`: true, `exec docker.real "$@"`: false} {
		if err := os.WriteFile(dir+"/docker", []byte(script), 0o700); err != nil {
			t.Fatal(err)
		}
		if got := DockerIsPodman(dir); got != want {
			t.Errorf("%s: got %v", script, got)
		}
	}
}

func FuzzNarrow(f *testing.F) {
	f.Add("sudo -u x docker -D container run -itv a --gpus all image --gpus all")
	f.Fuzz(func(t *testing.T, command string) {
		args := strings.Split(command, " ")
		got, notice := Narrow(args, []string{"1"}, false)
		if strings.Join(args, " ") != command || !slices.Equal(got, args) && notice == "" {
			t.Fatalf("%q became %q, with notice %q", command, got, notice)
		}
		if again, _ := Narrow(got, []string{"2"}, false); !slices.Equal(again, got) {
			t.Fatalf("%q changed again, to %q", got, again)
		}
	})
}
