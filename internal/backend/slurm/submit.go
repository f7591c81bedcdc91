package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/data/state"
	"gpurun/internal/job"
	"gpurun/internal/text/display"
)

// A request is a job that has an id and a ticket, and is ready for Slurm.
type request struct {
	*submission
	program    string
	options    []string
	programs   []string // for its nodes to try
	conditions []string
	doom       string
}

// prepare refuses what it can before it spends an id.
func (d *Desk) prepare(spec *job.Spec, say func(string)) (_ *request, err error) {
	defer func() {
		if err != nil {
			releaseSnapshot(spec, 0)
		}
	}()
	plan, err := spec.Plan()
	if err != nil {
		return nil, err
	}
	if num, named := namedGPUs(spec); named {
		if spec.Num != job.NumUnsaid && spec.Num != num {
			say(fmt.Sprintf("warning: your options for Slurm ask for %s, which overrules -n %d",
				display.Count(num, "GPU"), spec.Num))
		}
		spec.Num = num
	} else if spec.Num == job.NumUnsaid {
		spec.Num = 1
	}
	spec.Submitted = time.Now().UnixMilli()
	j := &submission{Desk: d, spec: spec, plan: plan}
	j.Owner, j.Foreground, j.Token = self(), !j.batch(), strconv.FormatUint(rand.Uint64(), 36)
	j.terminal = d.terminal && j.Foreground
	j.Listens = !j.terminal
	j.Conf, _ = spec.Env.Lookup("SLURM_CONF")
	if j.Conf != "" && !filepath.IsAbs(j.Conf) {
		j.Conf = filepath.Join(spec.Dir, j.Conf)
	}
	r := &request{submission: j, program: "srun"}
	if j.batch() {
		r.program = "sbatch"
	}
	if _, err := find(r.program); err != nil {
		return nil, err
	}
	if spec.Dir == "" {
		return nil, errors.New("cannot tell the current directory; cd to one that exists")
	}
	if err := j.tryFit(say); err != nil {
		return nil, err
	}
	// Afterwards, srun's failure to reach the controller would look like the task's own.
	if _, err := j.client().rows(); err != nil {
		return nil, err
	}
	if len(spec.After)+len(spec.AfterAny) > 0 {
		if _, err := d.refresh(); isDown(err) {
			return nil, err
		}
	}
	r.conditions, r.doom, err = j.dependencies()
	if err != nil {
		return nil, err
	}
	r.options, err = j.options()
	if err != nil {
		return nil, err
	}
	if script := directedScript(j.runSpec(j.runs()[0])); script != "" {
		say("warning: the #SBATCH lines in " + display.Text(script) +
			" are not read; give them as gpurun's options, or with --slurm-arg")
	}
	j.id = spec.Preset
	if j.id == 0 {
		stored, _ := d.Store.IDs() // with no home there are none
		j.id, err = d.Queue.TakeID(stored)
		if err != nil {
			return nil, err
		}
	}
	j.Parts = []part{{}}
	if plan != nil {
		j.Parts = nil
	}
	switch err := j.open(); {
	case err == nil:
		r.programs = j.keepBuild()
		j.rememberCode()
	case j.batch() || spec.Nodes > 0:
		return nil, fmt.Errorf("cannot store the job: %w", err)
	default:
		say("warning: --status, --cancel and --rerun will not know this job: " + err.Error())
	}
	if own, err := os.Executable(); err == nil {
		r.programs = append(r.programs, own)
	}
	r.askAboutTime(say)
	d.Store.Prune(func(id int64) bool { return d.Store.Unfinished(id) || d.Queue.Alive(state.NewKey(id, 0)) })
	return r, nil
}

func dependencyOptions(conditions []string) []string {
	if len(conditions) == 0 {
		return nil
	}
	return []string{"--dependency=" + strings.Join(conditions, ",")}
}

// abandon records a job that is never handed over, since what it waits for has failed.
func (r *request) abandon(say func(string)) error {
	record := r.record(0, outcome{Outcome: job.Cancel(r.doom), times: times{ended: time.Now()}})
	say(job.ClosingLine(record))
	return errors.Join(r.Queue.Enter(record), r.close())
}

// Submit queues a job with sbatch, or a sweep as job arrays.
func (d *Desk) Submit(spec *job.Spec, say func(string)) (id int64, err error) {
	r, err := d.prepare(spec, say)
	if err != nil {
		return 0, err
	}
	log, err := d.Store.OpenLog(r.id, 0) // or Slurm would make it for all to read
	if err == nil {
		log.Close()
		err = os.MkdirAll(filepath.Dir(d.Store.LogPath(r.id, 1)), 0o700)
	}
	switch {
	case err != nil:
	case r.doom != "":
		return r.id, r.abandon(say)
	case r.plan == nil:
		err = r.sbatch(0, r.line(0), dependencyOptions(r.conditions), say)
	default:
		r.tell(sweepLine(r.id))
		err = r.submitArrays(say)
	}
	r.Owner = owner{}
	switch {
	case err == nil:
		if err := r.save(); err != nil {
			say("warning: " + err.Error()) // the comment still finds it
		}
		return r.id, nil
	case isDown(err) || r.slurmID(0) != "":
		_ = r.save() // as above
		return 0, fmt.Errorf("%w; Slurm may have some or all of job %d, so see gpurun --status before you submit it again",
			err, r.id)
	}
	_ = errors.Join(r.close(), os.RemoveAll(d.Store.Dir(r.id))) // what stays is settled and pruned
	return 0, err
}

func (r *request) sbatch(part int, body string, extra []string, say func(string)) error {
	requeue := "--no-requeue"
	if r.spec.Preemptible || r.spec.Retry > 0 {
		requeue = "--requeue"
	}
	args := slices.Concat([]string{
		"--parsable", "--ignore-pbs", "--kill-on-invalid-dep=yes", "--open-mode=append", requeue,
		"--comment=" + r.comment(part),
		"--output=" + strings.ReplaceAll(r.Store.LogPath(r.id, 0), "%", "%%"),
	}, r.timeOptions(), extra, r.options)
	out, remarks, err := r.client().run(r.environment(), r.order().Script()+body, "sbatch", args...)
	if err != nil {
		return err
	}
	if remarks != "" && !r.spec.Quiet {
		say("sbatch: " + remarks)
	}
	r.Parts[part].ID = parseSubmission(out)
	if r.Parts[part].ID == "" {
		return &downError{"sbatch gave no job id, but " + display.Cut(display.Text(out), 200)}
	}
	return nil
}

// parseSubmission finds ID or ID;CLUSTER, after whatever a site's wrapper has printed.
func parseSubmission(out string) (id string) {
	for line := range strings.Lines(out) {
		if first, _, _ := strings.Cut(strings.TrimSpace(line), ";"); first != "" && strings.Trim(first, "0123456789") == "" {
			id = first
		}
	}
	return id
}

// maxScriptBytes is well under the 4 MiB that Slurm allows by default.
const maxScriptBytes = 1 << 20

// submitArrays makes as many arrays as Slurm's limit on indices calls for. With
// --max-parallel each waits for the one before, since the limit is per array.
func (r *request) submitArrays(say func(string)) error {
	runs, size := r.runs(), r.maxArraySize()
	for len(runs) > 0 {
		var base int64
		if runs[0] >= size || len(r.Parts) > 0 {
			base = runs[0]
		}
		var body strings.Builder
		var indices []string
		for ; len(runs) > 0 && runs[0]-base < size && body.Len() < maxScriptBytes; runs = runs[1:] {
			indices = append(indices, strconv.FormatInt(runs[0]-base, 10))
			fmt.Fprintf(&body, "%d)\n%s;;\n", runs[0]-base, r.line(runs[0]))
		}
		array, conditions := "--array="+display.List(indices), r.conditions
		if r.spec.MaxParallel > 0 {
			array += "%" + strconv.Itoa(r.spec.MaxParallel)
			if len(r.Parts) > 0 {
				conditions = append(slices.Clone(conditions), "afterany:"+r.Parts[len(r.Parts)-1].ID)
			}
		}
		r.Parts = append(r.Parts, part{Base: base})
		err := r.save()
		if err == nil {
			err = r.sbatch(len(r.Parts)-1, "case $SLURM_ARRAY_TASK_ID in\n"+body.String()+"esac\n",
				append(dependencyOptions(conditions), array), say)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *submission) maxArraySize() int64 {
	out, _ := j.client().ask("scontrol", "show", "config") // sbatch will say if the default is wrong
	var size int64
	for line := range strings.Lines(out) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == "MaxArraySize" {
			size, _ = strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		}
	}
	return cmp.Or(max(size, 0), 1001)
}

func (j *submission) has(run int64) bool { return slices.Contains(j.runs(), run) }
