package hook

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestDeniesWithTheCommandToUse(t *testing.T) {
	for _, row := range [][2]string{
		{`torchrun --nproc_per_node=4 run.py`, `gpurun -n 4 torchrun --nproc_per_node=4 run.py`},
		{`accelerate launch --num_processes 2 x.py`, `gpurun -n 2 accelerate launch --num_processes 2 x.py`},
		{`deepspeed --num_gpus 2 x.py`, `gpurun -n 2 deepspeed x.py`},
		{`deepspeed --include localhost:2,3 x.py`, `gpurun -n 2 deepspeed x.py`},
		{`deepspeed --exclude=localhost:0 x.py --include a`, `gpurun -n 1 deepspeed x.py --include a`},
		{`accelerate launch --gpu_ids "2,3" x.py`, `gpurun -n 2 accelerate launch --gpu_ids "all" x.py`},
		{`accelerate launch x.py --gpu_ids 0`, `gpurun -n 1 accelerate launch x.py --gpu_ids 0`},
		{`.venv/bin/vllm serve m -tp 2`, `gpurun -n 2 .venv/bin/vllm serve m -tp 2`},
		{`python3.11 -u -W ignore src/train_lm.py`, `gpurun -n 1 python3.11 -u -W ignore src/train_lm.py`},
		{`./train.py`, `gpurun -n 1 ./train.py`},
		{`python -um torch.distributed.run x.py`, `gpurun -n 1 python -um torch.distributed.run x.py`},
		{`python -m lm.train`, `gpurun -n 1 python -m lm.train`},
		{`"$VENV"/bin/python "$HERE/train.py"`, `gpurun -n 1 "$VENV"/bin/python "$HERE/train.py"`},
		{`cd x && A=1 python train.py 2>&1 | tee log`, `cd x && A=1 gpurun -n 1 python train.py 2>&1 | tee log`},
		{`nohup env -u B A=1 torchrun x.py &`, `nohup env -u B A=1 gpurun -n 1 torchrun x.py &`},
		{`uv run --with torch python train.py`, `gpurun -n 1 uv run --with torch python train.py`},
		{`uv run train.py`, `gpurun -n 1 uv run train.py`},
		{`time timeout -k 5 1h conda run -n lm torchrun x`, `time gpurun -n 1 timeout -k 5 1h conda run -n lm torchrun x`},
		{`bash -lc 'cd x; python train.py'`, `bash -lc 'cd x; gpurun -n 1 python train.py'`},
		{`sh -c "bash -c \"CUDA_VISIBLE_DEVICES=0,1 ./a $B\""`, `sh -c "bash -c \"gpurun -n 2 ./a $B\""`},
		{`eval python train.py`, `eval gpurun -n 1 python train.py`},
		{`tmux new -d -s lm 'python train.py'`, `tmux new -d -s lm 'gpurun -n 1 python train.py'`},
		{"bash <<'END'\ntorchrun x\nEND", "bash <<'END'\ngpurun -n 1 torchrun x\nEND"},
		{`for s in 1 2; do loss=$(python train.py $s); done`, `for s in 1 2; do loss=$(gpurun -n 1 python train.py $s); done`},
		{`gpurun --status; torchrun a; torchrun b`, `gpurun --status; gpurun -n 1 torchrun a; gpurun -n 1 torchrun b`},
		{`CUDA_VISIBLE_DEVICES=2,3 python eval.py`, `gpurun -n 2 python eval.py`},
		{`env CUDA_VISIBLE_DEVICES=$G ./bench`, `env gpurun -n 1 ./bench`},
		{`CUDA_VISIBLE_DEVICES=1 bash -c 'python train.py'`, `bash -c 'gpurun -n 1 python train.py'`},
		{`CUDA_VISIBLE_DEVICES=1,2 bash -c 'python train.py'`, `bash -c 'gpurun -n 2 python train.py'`},
		{`export CUDA_VISIBLE_DEVICES=0,1 && python eval.py`, `gpurun -n 2 python eval.py`},
		{`cd x && export CUDA_VISIBLE_DEVICES=0 && python eval.py`, `cd x && true && gpurun -n 1 python eval.py`},
		{`export CUDA_VISIBLE_DEVICES=3; make bench`, `gpurun -n 1 bash -c 'make bench'`},
		{`export CUDA_VISIBLE_DEVICES=3`, `gpurun -n 1 COMMAND`},
		{`python finetune_7b.py`, `gpurun -n 1 python finetune_7b.py`},
		{`python eval.py --device cuda:0`, `gpurun -n 1 python eval.py --device cuda:0`},
		{`./eval.py --device="cuda:13" x`, `gpurun -n 1 ./eval.py --device="cuda:0" x`},
		{`python -m lm.eval device=cuda`, `gpurun -n 1 python -m lm.eval device=cuda`},
		{`CUDA_VISIBLE_DEVICES=2,3 python eval.py --device cuda:1`, `gpurun -n 2 python eval.py --device cuda:1`},
		{`CUDA_VISIBLE_DEVICES=2 python train.py --device cpu`, `gpurun -n 1 python train.py --device cpu`},
		{`python eval.py --device "cuda:"$G`, `gpurun -n 1 python eval.py --device "cuda:"0`},
		{`python finetune.py`, `gpurun -n 1 python finetune.py`},
		{`mpirun -np 4 python train.py`, `gpurun -n 4 mpirun -np 4 python train.py`},
		{`mpiexec --mca btl self -np 2 -x A ./train.py`, `gpurun -n 2 mpiexec --mca btl self -np 2 -x A ./train.py`},
		{`python -m sglang.launch_server --tp 2`, `gpurun -n 2 python -m sglang.launch_server --tp 2`},
		{`python train_my_split.py`, `gpurun -n 1 python train_my_split.py`},
		{`ollama serve`, `gpurun -n 1 ollama serve`},
		{`bash ./scripts/fit.sh`, `gpurun -n 1 bash ./scripts/fit.sh`},
	} {
		patterns := []string{"train_my_split.py", "ollama serve", "scripts/*.sh", "[", ""}
		cause, instead := judge(row[0], patterns)
		if cause == "" || instead != row[1] {
			t.Errorf("%s\n got %s (%s)\nwant %s", row[0], instead, cause, row[1])
		}
		if again, _ := judge(row[1], patterns); again != "" {
			t.Errorf("the suggestion %s is denied too, for %s", row[1], again)
		}
	}
}

func TestPassesAllElse(t *testing.T) {
	for _, command := range []string{
		``, `grep torchrun notes.txt`, `cat train.py`, `echo "python train.py"`, `# torchrun x`,
		`git commit -m 'CUDA_VISIBLE_DEVICES=0'`,
		"cat >run.sh <<END\ntorchrun x\nEND", `which torchrun`, `command -v torchrun`, `pip install deepspeed`,
		`uv add deepspeed`,
		`uv run --with deepspeed pytest`, `accelerate config`, `vllm --version`, `torchrun --help`, `python train.py -h`,
		`python -m py_compile train.py`, `python -c 'print(1)' train.py`, `python eval.py train.py`, `python -m`,
		`bash -n -c 'torchrun x'`,
		`gpurun -n 2 torchrun x`, `nohup ~/go/bin/gpurun -c 'python train.py' &`, `uv run gpurun python train.py`,
		`CUDA_VISIBLE_DEVICES=2,3 gpurun python train.py`, `export CUDA_VISIBLE_DEVICES=2; gpurun python train.py`,
		`CUDA_VISIBLE_DEVICES= python train.py`, `export CUDA_VISIBLE_DEVICES=-1; python train.py`,
		`CUDA_VISIBLE_DEVICES="" bash -c 'python train.py'`,
		`echo $CUDA_VISIBLE_DEVICES`, `unset CUDA_VISIBLE_DEVICES`, `eval "$(gpurun --reserve 1h)" && python train.py`,
		`python train_test_split.py`, `python train.py --device cpu`, `./train.py device=cpu`, `python training_curves.py`,
		`echo --device cuda`, `python train.py --device cuda --help`, `mpirun -np 2 hostname`, `mpirun --mca`,
		`gpurun python eval.py --device cuda:0`,
		`gpurun --release 0`, `gpurun cargo build --release --yes`, `GPURUN_DIR=x go test ./...`,
		`echo $GPURUN_DIR; gpurun --status`,
		`ssh other torchrun x`, `srun python train.py`, `env`, `timeout`, `torchrun "unclosed`,
		strings.Repeat("(", maxCommandBytes), strings.Repeat("eval ", 1000) + "true",
	} {
		if cause, instead := judge(command, nil); cause != "" {
			t.Errorf("%.80s is denied for %s, with %.80s", command, cause, instead)
		}
	}
}

func TestDeniesMisuseOfGpurun(t *testing.T) {
	for command, want := range map[string]string{
		`gpurun --release 0 --yes`: othersClaims, `sudo gpurun -q --yes -r 0,1`: othersClaims,
		`sh -c 'gpurun --release=0 --yes'`:    othersClaims,
		`GPURUN_DIR=x gpurun python train.py`: secondQueue, `env GPURUN_DIR=x gpurun true`: secondQueue,
		`export GPURUN_DIR=x; gpurun true`: secondQueue,
	} {
		if reply := string(Answer(strings.NewReader(request(command)), nil)); !strings.Contains(reply, want) ||
			strings.Contains(reply, "Run this") {
			t.Errorf("%s got %s", command, reply)
		}
	}
}

func TestEachToolThatRunsACommandIsHeard(t *testing.T) {
	for _, tool := range []string{"Bash", "Monitor"} {
		if Answer(strings.NewReader(strings.Replace(request("torchrun x"), "Bash", tool, 1)), nil) == nil {
			t.Errorf("%s is passed", tool)
		}
	}
}

func request(command string) string {
	data, _ := json.Marshal(map[string]any{
		"hook_event_name": event, "tool_name": "Bash", "tool_input": map[string]string{"command": command},
	})
	return string(data)
}

func TestHasNoOpinionOnOtherInput(t *testing.T) {
	denied := request("torchrun x")
	for _, input := range []string{
		"", "null", "[]", denied[:len(denied)-1], `{"tool_name":"Bash","tool_input":{"command":7}}`,
		strings.Replace(denied, "Bash", "Write", 1), strings.Replace(denied, event, "PostToolUse", 1),
	} {
		if reply := Answer(strings.NewReader(input), nil); reply != nil {
			t.Errorf("%s got %s", input, reply)
		}
	}
}

func TestReasonFitsTheAgentsLimit(t *testing.T) {
	reply := Answer(strings.NewReader(request("torchrun "+strings.Repeat("x ", 20_000))), nil)
	if !json.Valid(reply) || len(reply) > 10_000 {
		t.Errorf("the reply has %d bytes: %.200s", len(reply), reply)
	}
}

// Answer would hide a panic.
func FuzzJudge(f *testing.F) {
	for _, seed := range []string{
		`CUDA_VISIBLE_DEVICES=0 env A=$'b' sh -c "eval \"deepspeed --num_gpus 2\""`,
		`python x --device cuda: && python x --device="cuda":$G`,
		"export CUDA_VISIBLE_DEVICES=1; bash <<E\n`python -m train`\nE",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, command string) {
		if cause, instead := judge(command, nil); cause != "" && cause != othersClaims && cause != secondQueue &&
			!strings.Contains(instead, "gpurun -n ") {
			t.Errorf("%q is denied, with %q", command, instead)
		}
	})
}
