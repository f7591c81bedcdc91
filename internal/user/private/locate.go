package private

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// place is where a store lies.
type place struct {
	root   string
	anchor string // the nearest directory above gpurun's that existed already
}

// account is what the environment says about the user.
type account struct {
	uid             int
	stateHome, home string
	passwdHome      func(uid int) string
}

var errNotMine = errors.New("belongs to another user")

func (a account) locate(poolPath string) (place, error) {
	base, anchor, err := a.base()
	// Under sudo -E or su the variables still describe somebody else.
	if errors.Is(err, errNotMine) || base == "" {
		own := account{uid: a.uid, home: a.passwdHome(a.uid)}
		if ownBase, ownAnchor, ownErr := own.base(); ownErr == nil {
			base, anchor, err = ownBase, ownAnchor, nil
		}
	}
	if err != nil {
		return place{}, fmt.Errorf("no place for job files: %w; set XDG_STATE_HOME to a directory of your own", err)
	}
	host, _ := os.Hostname() // with none, the machine id still tells hosts apart
	name := storeName(host, machineID(), resolveLinks(poolPath))
	return place{root: filepath.Join(base, "gpurun", name), anchor: anchor}, nil
}

// base finds the state directory, and checks that it is the user's own.
func (a account) base() (base, anchor string, err error) {
	base = filepath.Clean(a.stateHome)
	fromHome := !filepath.IsAbs(base)
	if fromHome {
		if !filepath.IsAbs(a.home) {
			return "", "", errors.New("HOME is not set")
		}
		base = filepath.Join(a.home, ".local", "state")
	}
	if fromHome || strings.HasPrefix(base, filepath.Clean(a.home)+"/") {
		uid, err := owner(a.home)
		if err == nil && uid != a.uid && uid != 0 {
			return base, "", fmt.Errorf("%s %w", a.home, errNotMine)
		}
		if err != nil && fromHome {
			return base, "", err // a missing home is not ours to create
		}
	}
	anchor, err = a.ownAncestor(base)
	if err != nil {
		return base, "", err
	}
	top := filepath.Join(base, "gpurun")
	if uid, err := owner(top); err == nil && uid != a.uid {
		return base, "", fmt.Errorf("%s %w", top, errNotMine)
	}
	return base, anchor, nil
}

// CheckOwner keeps sudo -E and su from writing at a path in the home of the user
// that they came from.
func CheckOwner(path string) error {
	_, err := account{uid: os.Geteuid()}.ownAncestor(path)
	if errors.Is(err, errNotMine) {
		return fmt.Errorf("%w; run this as that user, or set HOME and XDG_CONFIG_HOME to your own, as a login does", err)
	}
	return err
}

// ownAncestor returns base, or the nearest directory above it that exists.
func (a account) ownAncestor(base string) (string, error) {
	dir := base
	uid, err := owner(dir)
	for errors.Is(err, unix.ENOENT) && dir != "/" {
		dir = filepath.Dir(dir)
		uid, err = owner(dir)
	}
	if err != nil || uid == a.uid {
		return dir, err
	}
	if dir != base && uid == 0 && unix.Access(dir, unix.W_OK) == nil {
		return dir, nil // a common area, such as /scratch
	}
	return "", fmt.Errorf("%s %w, uid %d", dir, errNotMine, uid)
}

func owner(path string) (int, error) {
	var info unix.Stat_t
	err := unix.Stat(path, &info)
	if errors.Is(err, unix.EACCES) {
		return 0, fmt.Errorf("a directory above %s %w", path, errNotMine)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return int(info.Uid), nil
}

func passwdHome(uid int) string {
	entry, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return ""
	}
	return entry.HomeDir
}

func machineID() string {
	id, _ := os.ReadFile("/etc/machine-id") // many containers have none
	return strings.TrimSpace(string(id))
}

// resolveLinks gives all spellings of a path one name, whether it exists yet or not.
func resolveLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolveLinks(parent), filepath.Base(path))
	}
	return path
}

func storeName(host, machine, poolPath string) string {
	hash := fnv.New64a()
	hash.Write([]byte(host + "\x00" + machine + "\x00" + poolPath))
	label, _, _ := strings.Cut(strings.ReplaceAll(host, "/", "_"), ".")
	if label == "" {
		label = "host"
	}
	return label + "-" + strconv.FormatUint(hash.Sum64(), 36)
}
