package display

import (
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"
)

var userNames, localNames sync.Map // uid to name

// User gives the login name of uid, or the number if it has none.
func User(uid int) string {
	if name, ok := userNames.Load(uid); ok {
		return name.(string)
	}
	name := LocalUser(uid)
	if name == strconv.Itoa(uid) {
		if entry, err := user.LookupId(name); err == nil && entry.Username != "" {
			name = Text(entry.Username)
		}
	}
	userNames.Store(uid, name)
	return name
}

// LocalUser is User from /etc/passwd alone. The C library may load modules and
// ask a directory server, which is too slow under the lock.
func LocalUser(uid int) string {
	if name, ok := localNames.Load(uid); ok {
		return name.(string)
	}
	number := strconv.Itoa(uid)
	passwd, _ := os.ReadFile("/etc/passwd") // some containers have none
	for line := range strings.Lines(string(passwd)) {
		name, rest, _ := strings.Cut(line, ":")
		_, rest, _ = strings.Cut(rest, ":")
		if strings.HasPrefix(rest, number+":") && name != "" && !strings.ContainsAny(name[:1], "#+-") {
			name = Text(strings.Clone(name))
			localNames.Store(uid, name)
			return name
		}
	}
	return number
}
