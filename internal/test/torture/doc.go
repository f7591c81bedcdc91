// Package torture holds the test that runs a random mix of jobs through the
// real binary while their processes are killed, stopped, stalled and terminated,
// shared files are removed, and the disk fills up. Meanwhile their owners cancel,
// pause, borrow from, amend, restore and rerun them, at times all at once.
//
// The tasks are the witnesses. Each locks its part of a file per GPU for as long
// as it works, so two on one GPU, or too many on a shared one, cannot go unseen.
// They also keep a journal, which shows how often each job ran, and when.
// Every verdict in the history is checked against that.
//
// The seed fixes the jobs. Which process a signal meets depends on timing too.
//
//	go test ./internal/test/torture -v -run Torture -timeout 1h -jobs 100000 -seed 1
package torture
