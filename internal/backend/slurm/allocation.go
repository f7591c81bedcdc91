package slurm

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"gpurun/internal/pool/queue"
	"gpurun/internal/text/value"
	"gpurun/internal/user/config"
	"gpurun/internal/user/private"
)

// allocatedGPUs is what Slurm, or a gpurun job inside the allocation, has left visible.
func allocatedGPUs() []value.GPU {
	gpus, _ := value.GPUs(os.Getenv("CUDA_VISIBLE_DEVICES")) // NoDevFiles means none
	return gpus
}

// Furnish makes an allocation's pool hold the GPUs that this process was given,
// beside those that others in it have brought, since a caller may have narrowed
// its list. It reports whether the pool has any.
func (d *Desk) Furnish() (bool, error) {
	q := d.Queue
	known, lacking := d.pooled()
	if !lacking {
		return len(known) > 0, nil
	}
	if len(known) == 0 {
		d.enrol()
	}
	driver := q.View() != ""
	_, err := q.Update(timeout, func(tx *queue.Tx) error {
		gpus, _ := d.pooled()
		names, count := []string{}, 0
		for _, g := range slices.Concat(gpus, allocatedGPUs()) {
			count = max(count, g.Index+1)
			if !slices.Contains(names, g.String()) {
				names = append(names, g.String())
			}
		}
		dir, err := q.Lasting()
		if err == nil {
			err = dir.Replace(filepath.Base(q.Paths.Policy[0]), fmt.Appendf(nil, "gpus = %q\n", strings.Join(names, ",")))
		}
		tx.PolicyGPUs = names
		if err == nil && !driver {
			err = tx.Declare(count)
		}
		return err
	})
	return true, err
}

func (d *Desk) pooled() (gpus []value.GPU, lacking bool) {
	policy, _ := config.LoadPolicy(d.Queue.Paths.Policy...) // a damaged one is written anew
	return policy.GPUs, slices.ContainsFunc(allocatedGPUs(), func(g value.GPU) bool { return !slices.Contains(policy.GPUs, g) })
}

// keepFor is how long what an allocation has left is kept.
const keepFor = 30 * 24 * time.Hour

// enrol links the new pool's private files under the allocation's name, so that
// people find the logs afterwards, and clears up after older allocations.
func (d *Desk) enrol() {
	live := d.Queue.Paths.Live
	pools, _ := os.ReadDir(filepath.Dir(live))
	for _, entry := range pools {
		if path := filepath.Join(filepath.Dir(live), entry.Name()); strings.HasPrefix(entry.Name(), queue.AllocationPrefix) &&
			abandoned(path) {
			os.RemoveAll(path)
		}
	}
	root := filepath.Dir(d.Store.Dir(0))
	links := linkDir(d.Store)
	if os.MkdirAll(root, 0o700) != nil || os.MkdirAll(links, 0o700) != nil {
		return // with no home there is nothing to find or to clear
	}
	_ = os.Symlink(filepath.Join("..", filepath.Base(root)), filepath.Join(links, filepath.Base(live)+"-"+filepath.Base(root))) // it may be there
	entries, _ := os.ReadDir(links)
	for _, entry := range entries {
		link := filepath.Join(links, entry.Name())
		target, err := os.Readlink(link)
		if store := filepath.Join(filepath.Dir(links), filepath.Base(target)); err == nil &&
			strings.HasSuffix(entry.Name(), "-"+filepath.Base(target)) &&
			untouched(link) && untouched(store) && os.RemoveAll(store) == nil {
			os.Remove(link)
		}
	}
}

func linkDir(store *private.Store) string {
	return filepath.Join(filepath.Dir(filepath.Dir(store.Dir(0))), "allocations")
}

// abandoned goes by the shared lock that every live gpurun has on its pool.
func abandoned(pool string) bool {
	dir, err := os.OpenFile(pool, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	var info syscall.Stat_t
	return syscall.Fstat(int(dir.Fd()), &info) == nil && int(info.Uid) == os.Geteuid() && untouched(pool) &&
		syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

func untouched(root string) bool {
	old := true
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) < keepFor {
			old = false
			return fs.SkipAll
		}
		return nil
	})
	return old
}
