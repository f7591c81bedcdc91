package state

import (
	"hash/fnv"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"gpurun/internal/sys/wire"
)

// HalfLife is how soon GPU time counts half as much in the queue's order.
const HalfLife = 24 * time.Hour

// UsualRuns is how many of the last runs say how long a job usually takes.
const UsualRuns = 20

// User is what the queue remembers of a person.
type User struct {
	UID  int
	Used float64 // GPU-hours, faded to At, without those of the jobs that still run
	At   Time

	MaxGPUs int     // from a table of the policy; 0 leaves it to MaxPerUser
	Share   float64 // likewise; 0 is 1

	Outside      time.Duration // GPU time outside gpurun that has yet to be written down
	OutsideSince Time

	runs    string // most updates only carry them along, so they stay text
	unknown wire.Unknown
}

// Fields implements wire.Object.
func (u *User) Fields(c *wire.Codec) *wire.Unknown {
	wire.Int(c, "uid", &u.UID)
	wire.Float(c, "used", &u.Used)
	wire.Int(c, "at", &u.At)
	wire.Int(c, "max_gpus", &u.MaxGPUs)
	wire.Float(c, "share", &u.Share)
	wire.Int(c, "outside", &u.Outside)
	wire.Int(c, "outside_since", &u.OutsideSince)
	wire.String(c, "runs", &u.runs)
	return &u.unknown
}

// User finds a user, or returns a blank that is not in the state.
func (s *State) User(uid int) *User {
	for _, u := range s.Users {
		if u.UID == uid {
			return u
		}
	}
	return &User{UID: uid}
}

// Enrol is User for making a change. Those who have long been away are forgotten.
func (s *State) Enrol(uid int, now Time) *User {
	const remembered = 30 * 24 * time.Hour
	u := s.User(uid)
	u.Used, u.At = u.Recent(now), now
	if !slices.Contains(s.Users, u) {
		s.Users = append(slices.DeleteFunc(s.Users, func(u *User) bool { return now.Sub(u.At) > remembered }), u)
	}
	return u
}

// MaxGPUs is the most that a user may hold, or 0 for no limit.
func (s *State) MaxGPUs(uid int) int {
	if uid == 0 {
		return 0
	}
	if own := s.User(uid).MaxGPUs; own > 0 {
		return own
	}
	return max(s.MaxPerUser, 0)
}

// Recent is Used as it has faded by now. It is bounded, since anybody can write it.
func (u *User) Recent(now Time) float64 { return min(max(u.Used, 0), 1e9) * fade(now.Sub(u.At)) }

func fade(ago time.Duration) float64 { return math.Exp2(-max(ago, 0).Hours() / HalfLife.Hours()) }

// Faded is what is left of the GPU-hours of a stretch of use that ended a while ago.
func Faded(gpus float64, length, ago time.Duration) float64 {
	return gpus * HalfLife.Hours() / math.Ln2 * (1 - fade(length)) * fade(ago)
}

// size is how many whole GPUs a running job has.
func (s *State) size(j *Job) float64 {
	if j.Booked {
		return float64(len(j.GPUs))
	}
	part := 1.0
	if j.Fraction > 0 {
		part = float64(j.Fraction) / WholeCard
	} else if g := s.GPU(j.GPUs[0]); j.MemoryMiB > 0 && g != nil && g.UsableMiB > 0 {
		part = float64(j.MemoryMiB) / float64(g.UsableMiB)
	}
	return float64(j.Num) * min(part, 1)
}

// Spent is the recent use that the job has run up so far. A pre-emptible job has
// only what nobody wants, and a nested one what its parent or booking pays for.
func (s *State) Spent(j *Job, now Time) float64 {
	if !j.Holds() || len(j.GPUs) == 0 || j.Preemptible || j.Parent != "" || s.OnBooking(j) {
		return 0
	}
	return Faded(s.size(j), j.Charged(now), 0)
}

// Kind tells one of a user's commands from another. It is never 0.
type Kind int

// KindOf is the same for the same command in the same directory.
func KindOf(dir string, command []string) Kind {
	hash := fnv.New32a()
	hash.Write([]byte(dir + "\x00" + strings.Join(command, "\x00")))
	return Kind(hash.Sum32()>>8 + 1)
}

// A Run is a job that has ended.
type Run struct {
	Kind     Kind
	Num      int
	Length   time.Duration
	CutShort bool // it did not succeed, so a whole run may take longer
}

// Runs lists the user's last runs, oldest first.
func (u *User) Runs() []Run {
	runs := make([]Run, 0, strings.Count(u.runs, " ")+1)
	for word := range strings.FieldsSeq(u.runs) {
		var numbers [4]int64
		for i := range numbers {
			var text string
			text, word, _ = strings.Cut(word, ",")
			n, _ := strconv.ParseUint(text, 36, 36) // nonsense makes for a bad guess, and no worse
			numbers[i] = int64(n)
		}
		length := time.Duration(numbers[2]) * time.Millisecond
		runs = append(runs, Run{Kind(numbers[0]), int(numbers[1]), length, numbers[3] != 0})
	}
	return runs
}

// Remember adds runs. To stay small it keeps no more of a command than count,
// and beyond a few dozen in all drops the oldest of the commonest size.
func (u *User) Remember(latest ...Run) {
	const most = 3 * UsualRuns
	runs := u.Runs()
	for _, run := range latest {
		runs = append(runs, run)
		alike, sizes, commonest := 0, map[int]int{}, run.Num
		for _, r := range runs {
			if r.Kind == run.Kind && r.Num == run.Num {
				alike++
			}
			sizes[r.Num]++
			if sizes[r.Num] > sizes[commonest] {
				commonest = r.Num
			}
		}
		oldest := -1
		if alike > UsualRuns {
			oldest = slices.IndexFunc(runs, func(r Run) bool { return r.Kind == run.Kind && r.Num == run.Num })
		} else if len(runs) > most {
			oldest = slices.IndexFunc(runs, func(r Run) bool { return r.Num == commonest })
		}
		if oldest >= 0 {
			runs = slices.Delete(runs, oldest, oldest+1)
		}
	}
	var text []byte
	for _, r := range runs {
		text = append(strconv.AppendInt(text, int64(r.Kind), 36), ',')
		text = append(strconv.AppendInt(text, int64(r.Num), 36), ',')
		text = strconv.AppendInt(text, r.Length.Milliseconds(), 36)
		if r.CutShort {
			text = append(text, ",1"...)
		}
		text = append(text, ' ')
	}
	u.runs = string(text)
}

// Strangers lists, once each, the users who are on the GPU with no claim to it.
func (s *State) Strangers(g *GPU) (uids []int) {
	for _, p := range g.Processes {
		if !p.Claimed && p.UID != Unknown && !slices.Contains(uids, p.UID) &&
			!slices.ContainsFunc(s.Claimants(g), func(j *Job) bool { return j.UID == p.UID && j.Holds() }) {
			uids = append(uids, p.UID)
		}
	}
	return uids
}
