package framework

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gpurun/internal/job"
)

// specFor makes a job of a line: VAR=1 words are its environment, and -c begins a shell's string.
func specFor(t testing.TB, line string) *job.Spec {
	spec := job.NewSpec()
	spec.Dir = t.TempDir()
	spec.Env = job.Env{"HOME=" + spec.Dir}
	for name, text := range map[string]string{
		"hf/accelerate/default_config.yaml": "gpu_ids: '0'\nnum_processes: 1\nmain_process_port: null\n",
		"sub/four.yaml":                     "gpu_ids: 0,1,2,3 # all\nnum_processes: 4\n",
		"port.json":                         `{"gpu_ids": "all", "main_process_port": 1234}`,
		"nodes.yaml":                        "num_machines: 2\n",
		"nodes.sh":                          "torchrun --nnodes 2 --master_addr a x.py\n",
		"saved.sh":                          "test $1 || exit 2\naccelerate launch x.py | tee log\n",
		"maybe.sh":                          "A=\"--nnodes $N\"\ntorchrun $A x.py\n",
		"ds":                                "#!/usr/bin/env bash\ndeepspeed --num_gpus 2 x.py\n./ds\n",
	} {
		path := filepath.Join(spec.Dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	line, script, isShell := strings.Cut(line, "-c ")
	spec.Args = strings.Fields(line)
	for len(spec.Args) > 0 && strings.Contains(spec.Args[0], "=") {
		spec.Env, spec.Args = append(spec.Env, spec.Args[0]), spec.Args[1:]
	}
	if isShell {
		spec.Args = []string{"bash", "-o", "pipefail", "-c", script}
	}
	return spec
}

func fit(spec *job.Spec) (*Launch, error) {
	grant := Grant{Port: "777", GPUs: []GPU{{Device: "4", UUID: "GPU-aa11"}, {Device: "6", UUID: "GPU-bb22"}}}
	for i := range grant.GPUs {
		grant.GPUs[i].ShareMiB, grant.GPUs[i].TotalMiB = spec.MemoryMiB, 40960<<i
	}
	return Read(spec, 2).Fit(grant)
}

func TestCommandsAreKeptToTheirGPUs(t *testing.T) {
	const same = ""
	for _, row := range [][2]string{
		{"env CVD=0 python x.py", "env CVD=4 python x.py"},
		{"env CVD=1 python x.py", "env CVD=6 python x.py"},
		{"timeout 1h env A=1 CVD=7,3 x", "timeout 1h env A=1 CVD=6,4 x"},
		{`-c CVD=0 a & CVD="1" b; wait`, `CVD=4 a & CVD="6" b; wait`},
		{`-c export CVD='10, 9'; sh -c 'CVD=9 a'`, `export CVD='6, 4'; sh -c 'CVD=4 a'`},
		{"env CVD=GPU-cc x", "env CVD=4 x"},
		{"env -i x", "env -i CVD=4,6 CUDA_DEVICE_ORDER=PCI_BUS_ID x"},
		{"-c env -u CVD x", "env -u CVD CVD=4,6 CUDA_DEVICE_ORDER=PCI_BUS_ID x"},
		{"env CVD=6 x", same}, {"env CVD=GPU-bb x", same}, {"env CVD= x", same}, {"env -i CVD=-1 x", same},
		{"env CVD=0 gpurun x", same}, {"-c export CVD=0; gpurun x", same}, {"echo CVD=0", same},
		{"-c CVD=${CVD%%,*} x", same}, {"-c ssh far CVD=0 x", same}, {"-c CVD=0 x '", same},
		{"docker run --gpus device=0 -e CVD=0 image", "docker run --gpus device=4 -e CVD=0 image"},
		{`-c docker run --gpus '"device=2,3"' image`, `docker run --gpus '"device=4,6"' image`},
		{"podman run --device=nvidia.com/gpu=1 image", "podman run --device=nvidia.com/gpu=6 image"},

		{"accelerate launch x.py --gpu_ids 0", "accelerate launch --main_process_port=777 x.py --gpu_ids 0"},
		{
			"accelerate launch --multi_gpu --gpu-ids 0,1 --main_process_port 9 x",
			"accelerate launch --multi_gpu --gpu-ids 4,6 --main_process_port 9 x",
		},
		{
			"HF_HOME=hf conda run -n e accelerate launch x",
			"conda run -n e accelerate launch --gpu_ids=4 --main_process_port=777 x",
		},
		{"-c HF_HOME=~/hf accelerate-launch x", "HF_HOME=~/hf accelerate-launch --gpu_ids=4 --main_process_port=777 x"},
		{
			"-c cd sub && python -m accelerate.commands.launch --config_file four.yaml --num_processes 2 x",
			"cd sub && python -m accelerate.commands.launch --gpu_ids=all --main_process_port=777 --config_file " +
				"four.yaml --num_processes 2 x",
		},
		{"-c accelerate launch --config_file $C x", "accelerate launch --gpu_ids=all --config_file $C x"},
		{"accelerate launch --config_file port.json x", same}, {"accelerate launch --config_file nodes.yaml x", same},
		{"accelerate config", same},

		{"uv run deepspeed --num_gpus 2 x --num_gpus 2", "uv run deepspeed --master_port=777 x --num_gpus 2"},
		{"deepspeed --num_nodes 1 --num_gpu=1 --master_port 9 x", "deepspeed --include=localhost:4 --master_port 9 x"},
		{"-c deepspeed \\\n--num_gpus $N \\\nx", "deepspeed --master_port=777 \\\n \\\nx"},
		{"deepspeed --module -i localhost:2,3 x", "deepspeed --master_port=777 --module -i localhost:4,6 x"},
		{"deepspeed --exclude localhost:0 x", "deepspeed --master_port=777 x"},
		{"-c CVD=1 deepspeed --num_gpus 1 x", "CVD=6 deepspeed --master_port=777  x"},
		{"deepspeed --hostfile h --num_gpus 2 x", same},
		{`-c sh -c 'deepspeed --num_gpus '$N' x'`, same},

		{"torchrun --rdzv-backend c10d x", "torchrun --rdzv_endpoint=localhost:777 --rdzv-backend c10d x"},
		{"torchrun --rdzv-backend c10d --standalone x", same}, {"torchrun x", same},
	} {
		spec := specFor(t, strings.ReplaceAll(row[0], "CVD", devicesVariable))
		launch, err := fit(spec)
		if err != nil {
			t.Errorf("%s: %v", row[0], err)
			continue
		}
		got := strings.TrimPrefix(strings.Join(launch.Args, " "), "bash -o pipefail -c ")
		got = strings.ReplaceAll(got, devicesVariable, "CVD")
		if row[1] == same && !slices.Equal(launch.Args, spec.Args) || row[1] != same && got != row[1] ||
			slices.Contains(launch.Args, "") {
			t.Errorf("%s\n got %s\nwant %s", row[0], got, row[1])
		}
		if said := launch.Rewrites != nil; said != (row[1] != same) {
			t.Errorf("%s: it says %q", row[0], launch.Rewrites)
		}
		spec.OldRules = true
		if launch, _ := fit(spec); !slices.Equal(launch.Args, spec.Args) || launch.Settings != nil {
			t.Errorf("%s, as a release stored it, has %+v", row[0], launch)
		}
	}
}

func TestRefusalsAndWarningsSayWhatToType(t *testing.T) {
	for line, want := range map[string]string{
		"-c CUDA_VISIBLE_DEVICES=0,1 a; CUDA_VISIBLE_DEVICES=2 b": "use gpurun -n 3",
		"deepspeed --num_gpus 8 x":                                "use gpurun -n 8",
		"accelerate launch --config_file sub/four.yaml x":         "use gpurun -n 4",
		"-c CUDA_VISIBLE_DEVICES=$i a":                            "pick from $CUDA_VISIBLE_DEVICES",
		"./ds":                                                    "--num_gpus 2 in ./ds names GPUs that are not the job's",
		"-c accelerate launch --gpu_ids $G x":                     "give it --gpu_ids all",
		"-c test -e a && ./ds":                                    "--num_gpus 2 in ./ds overrules",
		"-c test -e a && exit; ./ds":                              "give it --master_port $MASTER_PORT",
		"HF_HOME=hf sh saved.sh": "in saved.sh names GPUs that are not the job's; " +
			"give it --gpu_ids all",
		"vllm serve m --enforce-eager":                      "--gpu-memory-utilization 0.1187",
		"python -m sglang.launch_server":                    "--mem-fraction-static 0.1187",
		"vllm serve m --trust --gpu-memory-utilization=0.1": "",
	} {
		spec := specFor(t, line)
		spec.MemoryMiB = 10240
		launch, err := fit(spec)
		got := ""
		if err != nil {
			got = err.Error()
		} else {
			got = strings.Join(launch.Warnings, "\n")
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestVariables(t *testing.T) {
	const port, launcherPort, ranks = "MASTER_PORT=777 ", "PET_MASTER_PORT=777 ", "PET_NPROC_PER_NODE=2"
	for line, want := range map[string]string{
		"python x.py":                       port + launcherPort + ranks,
		"MASTER_PORT=5 python x.py":         launcherPort + ranks,
		"MASTER_ADDR=127.0.0.1 python x.py": port + launcherPort + ranks,
		"PET_NPROC_PER_NODE=8 torchrun x":   "MASTER_PORT=777 PET_MASTER_PORT=777",

		// An enclosing job's are not the user's, unless they have been changed.
		"MASTER_PORT=5 _GPURUN_ADDED=MASTER_PORT=5 x":              port + launcherPort + ranks,
		"MASTER_PORT=6 _GPURUN_ADDED=MASTER_PORT=5 x":              launcherPort + ranks,
		"MASTER_PORT=5 _GPURUN_ADDED=MASTER_PORT=5 WORLD_SIZE=2 x": "MASTER_PORT=5 " + ranks,

		// Runs over several machines count on the default port.
		"torchrun --nnode=1:2 x": ranks, "sh nodes.sh": ranks, "MASTER_ADDR=far x": ranks, "env NODE_RANK=1 x": ranks,
		"bash maybe.sh": port + ranks, "-c torchrun --nnodes $N x": port + ranks,
		"torchrun --nnodes 1 x": port + launcherPort + ranks,

		"-c CUDA_VISIBLE_DEVICES=0 torchrun a & CUDA_VISIBLE_DEVICES=1 torchrun b": "MASTER_PORT=777",
		"-c torchrun a; torchrun b": port + launcherPort + ranks,

		"SLURM_NTASKS=1 x":                        port + launcherPort + ranks + " SLURM_NTASKS",
		"SLURM_NTASKS=2 srun x":                   port + launcherPort + ranks,
		"SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2 x": ranks,
	} {
		launch, err := fit(specFor(t, line))
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(append(launch.Settings, launch.Unset...), " "); got != want {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestAPortIsHeldUntilItsRelease(t *testing.T) {
	var first, second Ports
	defer second.Release()
	port := number(first.Take())
	if port == 0 || !second.Clashes(port) {
		t.Fatalf("port %d is not held", port)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	first.Release()
	if second.Clashes(port) || unused(port) {
		t.Error("the port is still held, or its listener is not seen")
	}
}

// A panic would take the job's keeper with it.
func FuzzFit(f *testing.F) {
	f.Add(`cd a; CUDA_VISIBLE_DEVICES=0,"1" env -i sh -c "deepspeed --num_gpus=1 -i localhost: \"x\"" &`)
	f.Add(`accelerate launch --gpu_ids= - ; docker run --gpus=\"device=\"; python -mtorch.distributed.run --nnodes`)
	f.Fuzz(func(t *testing.T, script string) {
		for _, args := range [][]string{{"sh", "-c", script}, strings.Split(script, " ")} {
			spec := job.NewSpec()
			spec.Args = args
			if launch, err := fit(spec); err == nil && len(launch.Args) == 0 {
				t.Errorf("nothing is left of %q", args)
			}
		}
	})
}
