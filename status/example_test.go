package status_test

import (
	"encoding/json"
	"fmt"
	"log"
	"time"

	"gpurun/status"
)

// A program decodes the output of `gpurun --status --json`.
func ExampleReport() {
	output := `{"version": 1, "gpus": [{"index": 0, "state": "busy"}, {"index": 1, "state": "free"}], "jobs": []}`
	var report status.Report
	if err := json.Unmarshal([]byte(output), &report); err != nil {
		log.Fatal(err)
	}
	for _, gpu := range report.GPUs {
		if gpu.State == "free" {
			fmt.Println("GPU", gpu.Index, "is free")
		}
	}
	// Output: GPU 1 is free
}

func ExampleScreen_Render() {
	now := time.Now()
	report := status.Report{
		GPUs: []status.GPU{{Index: 0, State: "busy"}, {Index: 1, State: "free"}},
		Jobs: []status.Job{{
			ID: 7, User: "alice", State: "running", Command: []string{"python", "train.py"},
			Devices: []string{"0"}, Started: new(now.Add(-14 * time.Minute)),
		}},
	}
	fmt.Print(status.Screen{Width: 80, Now: now}.Render(report))
	// Output:
	// 2 GPUs: 1 busy, 1 free.
	//
	// GPU  MEMORY  UTIL  JOB  USER   STATE    TIME  COMMAND
	// 0         ?     ?    7  alice  running   14m  python train.py
	// 1         ?     ?    -  -      free        -
}

func ExampleScreen_RenderJob() {
	now := time.Date(2026, time.March, 4, 14, 0, 0, 0, time.Local)
	fmt.Print(status.Screen{Width: 20, Now: now}.RenderJob(status.Job{
		ID: 8, User: "bob", State: "waiting", Command: []string{"sh", "-c", "make && ./run"}, Dir: "/home/bob/lm",
		Num: 2, Submitted: now.Add(-12 * time.Minute), Reason: new("next; 1 of 2 free"),
	}))
	// Output:
	// job         8
	// user        bob
	// state       waiting
	// why         next; 1 of 2 free
	// command     sh -c 'make && ./run'
	// directory   /home/bob/lm
	// needs       2 GPUs
	// priority    0
	// submitted   2026-03-04 13:48:00 (12m ago)
}
