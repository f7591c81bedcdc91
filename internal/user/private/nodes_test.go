package private

import "testing"

func TestEndingOfSeveralNodes(t *testing.T) {
	const log = `1: Traceback (most recent call last):
1:   File "train.py", line 1, in <module>
1: ValueError: bad
1: gpurun: job 3 failed on n2 with exit code 1; stopping its other nodes
0: slurmstepd-n1: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-02T12:09:03 ***
srun: error: n2: task 1: Exited with exit code 1
`
	if got := ending(log).Line; got != "ValueError: bad" {
		t.Errorf("got %q", got)
	}
}
