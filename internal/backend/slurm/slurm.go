// Package slurm hands jobs to Slurm, and keeps track of them with no daemon.
//
// A job gets a gpurun id, and a ticket in its owner's private directory, before
// Slurm hears of it. Slurm knows it by a token in its comment, so an id that
// Slurm has used again is never taken for ours. On the node, package node runs
// the task and writes down how it ended, because Slurm soon forgets that. A job from
// a release has a launcher in bash there, which heeds and writes the same files.
//
// Whoever next asks about the job settles it: they compare squeue with what the
// node wrote, and add its line to the history under the user's lock. A job is
// left alone while the process that submits it, or keeps it in the foreground,
// lives, and whenever the controller does not answer.
package slurm

import (
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/pool/queue"
	"gpurun/internal/user/private"
	"gpurun/status"
)

// Desk is one user's dealings with Slurm, under the ids of one pool.
type Desk struct {
	Queue *queue.Queue
	Store *private.Store

	live     []status.Job // as Slurm last told
	asked    time.Time
	terminal bool // the job that it has accepted gets a pty on its node
}

// Helper returns this process's work, which gives an exit code, if it has been
// started for a job in Slurm.
func Helper() func() int {
	if node.Called() {
		return node.Serve
	}
	return nil
}
