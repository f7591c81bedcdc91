package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"gpurun/internal/text/value"
)

const defaultOutsideMiB = 1024

// Policy is a machine's rules. A zero value sets no limit.
type Policy struct {
	Path string // the file that was found; "" if none
	// Trusted means that root or this user owns the file and alone can write it.
	// Without that, the caller must not apply the settings that stop jobs.
	Trusted bool
	Owner   int // of the file

	GPUs           []value.GPU // the pool
	MaxGPUsPerUser int
	DefaultTime    time.Duration
	MaxTime        time.Duration
	IdleReclaim    time.Duration
	MaxGrace       time.Duration
	MaxPriority    *int
	Share          float64 // a user's GPU time counts 1/Share in the queue's order; 0 is 1

	OutsideMiB      int64    // more unexplained memory than this is outside use
	IgnoreProcesses []string // programs that never count as outside use

	Exceptions []Exception // in the order of the file; For applies them
}

// LoadPolicy reads the first of paths that exists. With none, it gives the defaults.
func LoadPolicy(paths ...string) (Policy, error) {
	policy := Policy{OutsideMiB: defaultOutsideMiB}
	for _, path := range paths {
		text, info, err := readFile(path, true)
		if absent(path, err) {
			continue
		}
		policy.Path = path
		if err != nil {
			return policy, unreadable(path, err)
		}
		policy.Trusted, policy.Owner = onlyOurs(&info), int(info.Uid)
		err = policy.decode(text)
		return policy, err
	}
	return policy, nil
}

// limits are the keys that can differ from user to user.
func (p *Policy) limits() keys {
	return keys{
		"max_gpus_per_user": p.setMaxGPUs,
		"default_time":      durationInto(&p.DefaultTime),
		"max_time":          durationInto(&p.MaxTime),
		"idle_reclaim":      durationInto(&p.IdleReclaim),
		"max_grace":         durationInto(&p.MaxGrace),
		"max_priority":      p.setMaxPriority,
	}
}

func (p *Policy) decode(text string) error {
	known := p.limits()
	known["gpus"] = p.setGPUs
	known["outside_memory"] = p.setOutside
	known["ignore_processes"] = wordsInto(&p.IgnoreProcesses, `["Xorg", "gnome-shell"]`)
	known["users"], known["groups"] = p.tables("users", text), p.tables("groups", text)
	err := known.decode(p.Path, text)
	if err == nil && p.contradicts() {
		return fmt.Errorf("%s, line %d: default_time is over max_time; lower it, or raise max_time", p.Path,
			keyLines(text)["default_time"])
	}
	return err
}

func (p *Policy) contradicts() bool { return p.MaxTime > 0 && p.DefaultTime > p.MaxTime }

// StopsJobs reports whether the policy has a setting that counts only if it is Trusted.
func (p Policy) StopsJobs() bool {
	return p.DefaultTime+p.MaxTime+p.IdleReclaim+p.MaxGrace > 0 ||
		slices.ContainsFunc(p.Exceptions, func(e Exception) bool { return e.over(Policy{}).StopsJobs() })
}

func (p *Policy) setGPUs(raw any) (err error) {
	if count, ok := raw.(int64); ok {
		return fmt.Errorf(`%d could be a count or an index; write a list in quotes, such as "%[1]d" or "0-3"`, count)
	}
	items, ok := raw.([]any)
	if !ok {
		items = []any{raw}
	}
	names := make([]string, len(items))
	for i, item := range items {
		switch item.(type) {
		case string, int64:
			names[i] = fmt.Sprint(item)
		default:
			return errors.New(`it must be a list of GPUs, such as "2,3,5" or "0-3"`)
		}
	}
	p.GPUs, err = value.GPUs(strings.Join(names, ","))
	return err
}

func (p *Policy) setMaxGPUs(raw any) error {
	number, ok := raw.(int64)
	if !ok || number < 1 || number > math.MaxInt32 {
		return errors.New("it must be a whole number from 1, without quotes; leave the key out for no limit")
	}
	p.MaxGPUsPerUser = int(number)
	return nil
}

func (p *Policy) setMaxPriority(raw any) error {
	number, ok := raw.(int64)
	if !ok || number < math.MinInt32 || number > math.MaxInt32 {
		return errors.New("it must be a whole number without quotes, such as 10")
	}
	p.MaxPriority = new(int(number))
	return nil
}

func (p *Policy) setOutside(raw any) error {
	text, ok := raw.(string)
	if !ok || strings.Contains(text, "%") {
		return errors.New(`it must be a size in quotes, such as "1G" or "512M"`)
	}
	size, err := value.ParseSize(text)
	if err == nil {
		p.OutsideMiB = size.MiB
	}
	return err
}

func durationInto(to *time.Duration) func(any) error {
	return func(raw any) (err error) {
		text, ok := raw.(string)
		if !ok && raw != int64(0) {
			return errors.New(`it must be a duration in quotes, such as "45m" or "2d"`)
		}
		*to = 0
		if ok {
			*to, err = value.Duration(text)
		}
		return err
	}
}

func wordsInto(to *[]string, example string) func(any) error {
	return func(raw any) error {
		items, ok := raw.([]any)
		var words []string
		for _, item := range items {
			word, isText := item.(string)
			words, ok = append(words, word), ok && isText
		}
		if !ok {
			return fmt.Errorf("it must be a list of words in quotes, such as %s", example)
		}
		*to = words
		return nil
	}
}
