package slurm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/backend/slurm/node"
	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/job/sweep"
	"gpurun/internal/sys/proc"
	"gpurun/internal/user/private"
)

// The files in a job's private directory, besides those that package node names.
const (
	ticketName = "slurm.json"
	inputName  = "input"
	holdName   = "hold" // dated ahead, so that a job which waits for weeks is not pruned
)

// A ticket ties a gpurun id to Slurm's jobs.
type ticket struct {
	Token string `json:"token"`
	Conf  string `json:"conf,omitempty"`
	Parts []part `json:"parts"`

	Owner      owner `json:"owner,omitzero"`
	Foreground bool  `json:"foreground,omitempty"`
	Listens    bool  `json:"listens,omitempty"` // its node heeds --amend and --cancel --grace

	Settled map[int64]string `json:"settled,omitempty"` // how each run that is in the history ended
	Started time.Time        `json:"started,omitzero"`  // the first of those
	Ended   time.Time        `json:"ended,omitzero"`    // the last
}

// A part is one submission: the job, or an array whose task I is run Base+I.
type part struct {
	ID   string `json:"id,omitempty"` // until Slurm has said, the comment finds it
	Base int64  `json:"base,omitempty"`
}

// owner is the process that is submitting the job, or keeps it in the foreground.
type owner struct {
	Boot  string `json:"boot"`
	PID   int    `json:"pid"`
	Start int64  `json:"start"`
}

func self() owner {
	p, _ := proc.Read(os.Getpid()) // without /proc, the job only looks ownerless
	return owner{proc.BootID(), p.PID, p.Start}
}

func (o owner) alive() bool {
	return o.PID > 0 && o.Boot == proc.BootID() && proc.Alive(o.PID, o.Start)
}

// A submission is a job that is, or is to be, in Slurm.
type submission struct {
	*Desk
	ticket
	id       int64
	spec     *job.Spec
	plan     *sweep.Plan
	ceilings []time.Duration // the cluster's limits on its time, once they are known
	terminal bool            // the task gets a pty on its node
}

func (j *submission) batch() bool { return j.spec.Logged() }

func (j *submission) client() client { return client{conf: j.Conf} }

// runs lists a sweep's runs, or 0 for any other job.
func (j *submission) runs() []int64 {
	if j.plan == nil {
		return []int64{0}
	}
	return j.spec.RunList(int64(j.plan.Len()))
}

func (j *submission) files(run int64) node.Files { return node.Files{Dir: j.Store.Dir(j.id), Run: run} }

func (j *submission) cancelled(run int64) bool { return j.files(run).Cancelled() }

// limit is the time limit of a run, or with 0 of the job.
func (j *submission) limit(run int64) time.Duration {
	if amended, found := j.files(run).Time(node.LimitName); found {
		return amended
	}
	return j.spec.Limit
}

// writeTime rounds up to milliseconds, since to the node 0 is for ever.
func (j *submission) writeTime(name string, run int64, d time.Duration) error {
	return j.Store.Write(j.id, private.RunFile(name, run), fmt.Appendln(nil, (d+time.Millisecond-1).Milliseconds()), false)
}

const commentPrefix = "gpurun:"

func (j *submission) comment(part int) string {
	return fmt.Sprintf("%s%s:%d", commentPrefix, j.Token, part)
}

// slurmName never has more of the command than its program, since all users see it.
func (j *submission) slurmName() string {
	name := cmp.Or(j.spec.Info().Name, filepath.Base(j.runSpec(j.runs()[0]).Info().Command[0]))
	return strings.Join(strings.Fields(strings.ToValidUTF8(name[:min(len(name), 200)], "")), " ")
}

// pick finds the job's rows, by run. If somebody has rewritten the comment, the
// id and the name will do.
func (j *submission) pick(rows []row) map[int64]*row {
	own, name := map[int64]*row{}, j.slurmName()
	for i, p := range j.Parts {
		comment := j.comment(i)
		for k := range rows {
			r := &rows[k]
			id, task, inArray := strings.Cut(r.id, "_")
			if strings.TrimSuffix(r.comment, node.PleaSuffix) != comment &&
				(id != p.ID || r.name != name || strings.HasPrefix(r.comment, commentPrefix)) {
				continue
			}
			j.Parts[i].ID = id
			if index, err := strconv.ParseInt(task, 10, 64); err == nil && j.plan != nil {
				own[p.Base+index] = r
			} else if !inArray && j.plan == nil {
				own[0] = r
			}
		}
	}
	return own
}

// slurmID is Slurm's name for a run, or for the whole job.
func (j *submission) slurmID(run int64) string {
	var ids []string
	for _, p := range slices.Backward(j.Parts) {
		if run > 0 && run >= p.Base && p.ID != "" {
			return fmt.Sprintf("%s_%d", p.ID, run-p.Base)
		}
		if run > 0 && run >= p.Base {
			return ""
		}
		if p.ID != "" {
			ids = slices.Insert(ids, 0, p.ID)
		}
	}
	return strings.Join(ids, ",")
}

// The marks of the jobs that are not yet in the history share a directory, so
// that a user who has none pays one failed open. A mark names the build that its job needs.
func markPath(store *private.Store, id int64) string {
	return filepath.Join(filepath.Dir(store.Dir(id)), "slurm", strconv.FormatInt(id, 10))
}

// isOpen reports whether key is a job in Slurm, or a run of one, whose end has yet to be recorded.
func isOpen(store *private.Store, key state.Key) bool {
	id, _ := key.Split()
	_, err := os.Lstat(markPath(store, id))
	return err == nil
}

// openIDs lists those jobs, in ascending order.
func openIDs(store *private.Store) (ids []int64) {
	entries, _ := os.ReadDir(filepath.Dir(markPath(store, 0))) // there is none before the first
	for _, entry := range entries {
		if id, err := strconv.ParseInt(entry.Name(), 10, 64); err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// open stores a new job.
func (j *submission) open() error {
	mark, ahead := markPath(j.Store, j.id), time.Now().AddDate(1, 0, 0)
	return cmp.Or(
		j.Store.Write(j.id, private.SpecName, j.spec.Encode(), true), j.save(), j.saveInput(),
		j.Store.Write(j.id, holdName, nil, false), os.Chtimes(filepath.Join(j.Store.Dir(j.id), holdName), ahead, ahead),
		os.MkdirAll(filepath.Dir(mark), 0o700), os.WriteFile(mark, nil, 0o600),
	)
}

func (j *submission) saveInput() error {
	if j.spec.Input.Text == "" {
		return nil
	}
	return j.Store.Write(j.id, inputName, []byte(j.spec.Input.Text), false)
}

func (j *submission) close() error {
	releaseSnapshot(j.spec, j.id)
	err := os.Remove(markPath(j.Store, j.id))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, j.Store.Remove(j.id, holdName))
}

func (j *submission) save() error {
	data, err := json.Marshal(j.ticket)
	if err != nil {
		return err
	}
	return j.Store.Write(j.id, ticketName, data, true)
}

func (j *submission) loadTicket() error {
	data, err := j.Store.Read(j.id, ticketName)
	j.ticket = (ticket{})
	if err == nil {
		err = json.Unmarshal(data, &j.ticket)
	}
	return err
}

func (d *Desk) load(id int64) (*submission, error) {
	j := &submission{Desk: d, id: id}
	err := j.loadTicket()
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(err, j.close()) // its directory has been removed
	}
	if err == nil {
		j.spec, err = d.Store.Spec(id)
	}
	if err == nil {
		j.plan, err = j.spec.Plan()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot follow job %d in Slurm (%w); look for it with squeue", id, err)
	}
	return j, nil
}
