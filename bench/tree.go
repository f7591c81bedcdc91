package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"
)

// tree measures what it costs to record which code a job runs, and to take a snapshot.
func (b *bench) tree() error {
	outside, err := b.newGpurun(declared, 8)
	if err != nil {
		return err
	}
	for _, files := range []int{200, b.scaled(50_000)} {
		inside, err := b.newGpurun(declared, 8)
		if err != nil {
			return err
		}
		inside.cwd, err = b.newTree(files)
		if err != nil {
			return err
		}
		if err := b.compareTrees(fmt.Sprintf("%d files in git: ", files), inside, outside); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) compareTrees(prefix string, inside, outside *tool) error {
	timed := func(args ...string) func(*tool) (time.Duration, error) {
		return func(t *tool) (time.Duration, error) { return t.timed(args...) }
	}
	edited := func(t *tool) (time.Duration, error) {
		if err := os.WriteFile(inside.cwd+"/0/0.py", []byte(time.Now().String()), 0o600); err != nil {
			return 0, err
		}
		return t.timed("/bin/true")
	}
	runs := b.scaled(1000)
	for _, c := range []struct {
		label   string
		rounds  int
		measure func(*tool) (time.Duration, error)
		target  float64
	}{
		{"until the task starts", 50, (*tool).untilStart, 1.1},
		{"run /bin/true", 50, timed("/bin/true"), 0},
		{"run sleep 0.5", 5, timed("sleep", "0.5"), 1.02},
		{fmt.Sprintf("a sweep of %d runs", runs), 3, timed(each(runs, "/bin/true")...), 1.25},
		{"/bin/true after an edit", 10, edited, 0},
	} {
		took, err := medians(b.scaled(c.rounds), 10*restBetweenRuns, []*tool{inside, outside}, c.measure)
		if err != nil {
			return err
		}
		b.print(line{label: prefix + c.label, unit: "ms", figures: took[:1],
			against: "no git", base: took[1], target: c.target})
	}
	for _, runs := range []int{1, 5} {
		took, err := inside.timed(slices.Concat([]string{"--snapshot"}, each(runs, "/bin/true"))...)
		if err != nil {
			return err
		}
		label := fmt.Sprintf("%s--snapshot, a sweep of %d", prefix, runs)
		b.print(line{label: label, unit: "ms", figures: []float64{milliseconds(took)}})
	}
	return nil
}

// untilStart is the time until a task has written its first byte.
func (t *tool) untilStart() (time.Duration, error) {
	from, to, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer from.Close()
	began := time.Now()
	pid, err := t.spawn([]string{"/bin/echo"}, [3]*os.File{t.null, to, t.log}, false)
	to.Close()
	if err != nil {
		return 0, err
	}
	if _, err := from.Read(make([]byte, 1)); err != nil {
		return 0, t.failure(err)
	}
	return time.Since(began), t.finish(pid)
}

// newTree commits so many modules, a hundred to a directory.
func (b *bench) newTree(files int) (string, error) {
	top, err := b.newDir()
	for i := 0; i < files && err == nil; i++ {
		dir := fmt.Sprint(top, "/", i/100)
		err = os.MkdirAll(dir, 0o700)
		if err == nil {
			err = os.WriteFile(fmt.Sprintf("%s/%d.py", dir, i), []byte("pass\n"), 0o600)
		}
	}
	if err != nil {
		return "", err
	}
	git := exec.Command("sh", "-c",
		"git init -q && git add -A && git -c user.name=b -c user.email=b@example.com commit -qm all")
	git.Dir = top
	if said, err := git.CombinedOutput(); err != nil {
		return "", fmt.Errorf("git: %w: %s", err, said)
	}
	return top, nil
}
