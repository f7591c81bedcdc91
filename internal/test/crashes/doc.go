// Package crashes holds the test that kills a job's keeper, its supervisor or both
// at each write of its record in turn, with and without a full disk.
//
// A seccomp filter holds up each pwrite64 of the real binary until the test has
// looked at it. A first run of each job, with no kill, shows which writes there are.
// The tasks keep a journal, and the history is judged by that.
//
//	go test ./internal/test/crashes -v -run 'Crashes/sweep/full'
package crashes
