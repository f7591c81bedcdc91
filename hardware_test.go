package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gpurun/internal/test/testbed"
)

type hardwareReport struct {
	Checks map[string]struct{ Result, Detail string }
	Driver map[string]struct {
		NVML struct {
			Output []string
		}
	}
	text string
	code int
}

// hardwareBed is a fake machine whose Python has a fake CUDA, on PyTorch if the prefix has it.
func hardwareBed(t *testing.T, scenario, prefix string) *testbed.Bed {
	t.Helper()
	bed, fakes := testbed.New(t), must(filepath.Abs("testdata/hardware/fakecuda"))
	bed.GPUs(scenario)
	bed.Setenv("PYTHONPATH", fakes)
	bed.Setenv("PYTHONDONTWRITEBYTECODE", "1")
	bed.Setenv("PATH", fakes+":"+strings.TrimSpace(outputIn(t, bed, "printenv", "PATH")))
	bed.Setenv("FAKE_CHECKPOINT_DIR", bed.Path(".tmp"))
	if prefix != "" {
		bed.Setenv("PYTHON", prefix+"/bin/python")
	}
	return bed
}

func hardwareCheck(t *testing.T, bed *testbed.Bed, args ...string) *exec.Cmd {
	return bed.Command(must(filepath.Abs("testdata/hardware/check.sh")), append([]string{testbed.Binary(t)}, args...)...)
}

func checkHardware(t *testing.T, bed *testbed.Bed, args ...string) hardwareReport {
	t.Helper()
	cmd := hardwareCheck(t, bed, args...)
	said, _ := cmd.CombinedOutput()
	t.Logf("%s", said)
	text, err := os.ReadFile(bed.Path("gpurun-hardware.json"))
	report := hardwareReport{text: string(text), code: cmd.ProcessState.ExitCode()}
	if err != nil || json.Unmarshal(text, &report) != nil {
		t.Fatalf("no report (%v): %s", err, text)
	}
	return report
}

func (r hardwareReport) expect(t *testing.T, code int, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for name, check := range r.Checks {
		got[name] = check.Result
	}
	if r.code != code || !maps.Equal(got, want) {
		checks, _, _ := strings.Cut(r.text, `"driver": {`)
		t.Errorf("got exit code %d, want %d and %v:\n%s", r.code, code, want, checks)
	}
}

func passHardware(t *testing.T, bed *testbed.Bed, checks ...string) hardwareReport {
	t.Helper()
	report, want := checkHardware(t, bed, checks...), map[string]string{}
	for _, name := range checks {
		want[name] = "PASS"
	}
	report.expect(t, 0, want)
	return report
}

// fakeMachineOf makes a machine from the bed's report.
func fakeMachineOf(t *testing.T, bed *testbed.Bed) *testbed.Bed {
	t.Helper()
	return hardwareBed(t, outputIn(t, bed, "python3", must(filepath.Abs("testdata/hardware/scenario.py")),
		"gpurun-hardware.json"), "")
}

func TestHardwareCheckPassesOnEachMachineAndItsReportRemakesIt(t *testing.T) {
	t.Parallel()
	for machine, checks := range map[string][]string{
		"server":    {"detection", "right_card", "outside_use", "cuda_checkpoint", "mps"},
		"container": {"outside_use", "memory_freed", "shares", "pytorch_cap", "over_promise"},
		"desktop":   {"detection"},
		"wsl2":      {"outside_use"},
		"reset":     {"right_card", "health"},
		"mig":       {"mig"},
	} {
		t.Run(machine, func(t *testing.T) {
			t.Parallel()
			bed := hardwareBed(t, testbed.Machine(t, machine), "")
			original := passHardware(t, bed, append(checks, "main_job")...)
			remade := fakeMachineOf(t, bed)
			if got, want := passHardware(t, remade, "main_job").Driver["idle"].NVML.Output, original.Driver["idle"].NVML.Output; len(want) < 20 || !slices.Equal(got, want) {
				t.Errorf("the fake machine answers\n%s\nand the original\n%s", strings.Join(got, "\n"),
					strings.Join(want, "\n"))
			}
			style := append(captures(`(?m)^pids (\w+)`, testbed.Machine(t, machine)), "ours")[0]
			if scenario := page(remade.Path("fake-gpus")); !strings.Contains(scenario, "\npids "+style+"\n") {
				t.Errorf("the pids should be %s:\n%s", style, scenario)
			}
		})
	}
}

// These are the answers of a real, idle H100 on driver 580.178.04.
func TestFakeDriverAnswersAsARealH100(t *testing.T) {
	t.Parallel()
	got := outputIn(t, hardwareBed(t, testbed.Machine(t, "h100"), ""), "python3",
		must(filepath.Abs("testdata/hardware/nvml.py")))
	for call, answer := range map[string]string{
		"MemoryInfo_v2": "0, [85520809984, 503316480, 85017493504, 0]",
		"MemoryInfo":    "0, [85520809984, 85017493504, 503316480]",
		"Name":          `0, "NVIDIA H100 80GB HBM3"`, "ComputeMode": "0, 0", "PersistenceMode": "0, 1",
		"PerformanceState": "0, 0",
		"UtilizationRates": "0, [0, 0]", "TotalEnergyConsumption": "0, 1940607", "DriverModel": "3, null",
		"MigMode": "0, 0", "MaxMigDeviceCount": "0, 0", "GpuInstanceId": "2, null",
		"ComputeRunningProcesses_v3": "0, []", "GraphicsRunningProcesses_v3": "0, []", "MPSComputeRunningProcesses_v3": "0, []",
	} {
		if want := `["0", "DeviceGet` + call + `", ` + answer + "]"; !strings.Contains(got, want) {
			t.Errorf("no answer is %s:\n%s", want, got)
		}
	}
}

func TestHardwareCheckHoldsGpurunToTheDriversVerdict(t *testing.T) {
	t.Parallel()
	cards := "cards 4 fabric=done\ncard 1 recovery=reboot\ncard 2 fabric=in-progress\ncard 3 fabric=failed"
	bed := hardwareBed(t, cards, "")
	passHardware(t, bed, "health")
	scenario := page(fakeMachineOf(t, bed).Path("fake-gpus"))
	for _, want := range []string{"recovery=reboot", "fabric=in-progress", "fabric=failed"} {
		if !strings.Contains(scenario, want) {
			t.Errorf("the fake machine lacks %q:\n%s", want, scenario)
		}
	}
}

func TestHardwareCheckMeasures(t *testing.T) {
	t.Parallel()
	passHardware(t, hardwareBed(t, "cards 1 util=90", ""), "usage_figures", "timing")
}

func TestHardwareCheckStopsRealTrainingInAContainer(t *testing.T) {
	t.Parallel()
	prefix := os.Getenv("GPURUN_TEST_PYTHON")
	if prefix == "" {
		t.Skip("GPURUN_TEST_PYTHON is not set")
	}
	// Each way and each saver, and not every pair: PyTorch takes seconds to start.
	for _, check := range []string{
		"cancel_interrupt", "time_limit_term", "ctrl_c_interrupt", "preempt_term", "torchrun_term", "resumable_example",
		"pausable_example",
	} {
		t.Run(check, func(t *testing.T) {
			t.Parallel()
			passHardware(t, hardwareBed(t, testbed.Machine(t, "container"), prefix), check)
		})
	}
	t.Run("a gpurun that kills the task fails", func(t *testing.T) {
		t.Parallel()
		bed := hardwareBed(t, "cards 1", prefix)
		rough := bed.Path("rough")
		place(t, rough, fmt.Appendf(nil, "#!/bin/sh\n[ \"$1\" != -d ] || set -- --stop-signal KILL \"$@\"\nexec %s \"$@\"\n",
			testbed.Binary(t)))
		cmd := hardwareCheck(t, bed, "cancel_term")
		cmd.Args[1] = rough
		if err := os.Chmod(rough, 0o700); err != nil {
			t.Fatal(err)
		}
		if said, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(said), "rank 0 ended without saving") {
			t.Errorf("%v: %s", err, said)
		}
	})
}

func TestHardwareCheckGoesOnAfterABrokenDriver(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"init-error 18", "crash query"} {
		bed := hardwareBed(t, "cards 1\n"+fault, "")
		checkHardware(t, bed, "main_job", "detection", "shares").
			expect(t, 1, map[string]string{"main_job": "FAIL", "detection": "FAIL", "shares": "SKIP"})
		if scenario := page(fakeMachineOf(t, bed).Path("fake-gpus")); !strings.Contains(scenario, fault) {
			t.Errorf("the fake machine lacks %q:\n%s", fault, scenario)
		}
	}
}

func TestHardwareCheckEndsOnAHangingDriverAndLeavesNothing(t *testing.T) {
	t.Parallel()
	bed := hardwareBed(t, "cards 1\nlog inits\nhang query", "")
	checkHardware(t, bed, "--limit=30", "main_job", "detection").
		expect(t, 1, map[string]string{"main_job": "FAIL", "detection": "NOT RUN"})
	pids := captures(`init (\d+)`, page(bed.Path("inits")))
	for _, pid := range pids {
		if status, _ := os.ReadFile("/proc/" + pid + "/cmdline"); len(status) > 0 {
			t.Errorf("%q is still there", status)
		}
	}
	if scenario := page(fakeMachineOf(t, bed).Path("fake-gpus")); len(pids) == 0 || !strings.Contains(scenario, "\nhang ") {
		t.Errorf("%d processes asked the driver, and the fake machine is:\n%s", len(pids), scenario)
	}
}

func TestHardwareReportHoldsNothingPrivate(t *testing.T) {
	t.Parallel()
	bed := hardwareBed(t, "cards 2", "")
	outputIn(t, bed, "cp", "/bin/sleep", "moonshot")
	stranger := bed.Command("./moonshot", "600")
	if err := stranger.Start(); err != nil {
		t.Fatal(err)
	}
	bed.Scenario(fmt.Sprintf("process 1 %d 30000", stranger.Process.Pid))
	bed.Setenv("HF_TOKEN", "hunter2hunter2")
	// This PyTorch fails with all that it can find out, and nvidia-smi names the stranger as the real one does.
	place(t, bed.Path("leaky/torch.py"),
		[]byte("import os\nos.system('gpurun -d -f 1 true; hostname; printenv HOME HF_TOKEN')\nraise SystemExit('leaked')\n"))
	place(t, bed.Path("leaky/nvidia-smi"),
		[]byte("#!/bin/sh\necho '| Processes: |\n|    1   N/A  N/A    4242    C+G   /home/x/moonshot --key 7    30000MiB |'\n"))
	outputIn(t, bed, "chmod", "+x", "leaky/nvidia-smi")
	bed.Setenv("PYTHONPATH", bed.Path("leaky"))
	bed.Setenv("PATH", bed.Path("leaky")+":"+strings.TrimSpace(outputIn(t, bed, "printenv", "PATH")))

	report := checkHardware(t, bed, "main_job")
	report.expect(t, 1, map[string]string{"main_job": "FAIL"})
	for _, kept := range []string{"leaked", "outside gpurun", "4242    C+G   other", `"[private]"`} {
		if !strings.Contains(report.text, kept) {
			t.Errorf("the report lacks %q:\n%s", kept, report.text)
		}
	}
	for _, private := range []string{"moonshot", "hunter2", "fa4e000", `"` + must(os.Hostname()) + `"`, bed.Dir} {
		if strings.Contains(report.text, private) {
			t.Errorf("the report has %q:\n%s", private, report.text)
		}
	}
}

func TestHardwareCheckRefusesBadArguments(t *testing.T) {
	t.Parallel()
	bed := hardwareBed(t, "cards 1", "")
	for argument, want := range map[string]string{
		"no_such_check": "choose from: main_job cancel_interrupt", "--limit=3": "--limit must",
		"--report=.": "must name a file", "--report=no/dir": "cannot write",
	} {
		cmd := hardwareCheck(t, bed, argument)
		if said, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(said), want) {
			t.Errorf("%s: %v: %s", argument, cmd.ProcessState, said)
		}
	}
}
