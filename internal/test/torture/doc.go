// Package torture holds the test that runs a random mix of jobs through the
// real binary while their processes are killed, stopped and terminated, and
// shared files are removed. Meanwhile their owners cancel, pause, borrow from
// and restore them.
//
// The tasks are the witnesses. Each locks its part of a file per GPU for as long
// as it works, so two on one GPU, or too many on a shared one, cannot go unseen.
// They also keep a journal, which shows how often each job ran, and when.
//
// The seed fixes the jobs. Which process a signal meets depends on timing too.
//
//	go test ./internal/test/torture -v -run Torture -timeout 1h -jobs 100000 -seed 1
package torture
