package display

import (
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"
)

var userNames sync.Map // uid to name

// User gives the login name of uid, or the number if it has none.
func User(uid int) string {
	if name, ok := userNames.Load(uid); ok {
		return name.(string)
	}
	name := Text(lookUpUser(strconv.Itoa(uid)))
	userNames.Store(uid, name)
	return name
}

// lookUpUser reads /etc/passwd itself first: the C library may load modules
// and ask a directory server.
func lookUpUser(uid string) string {
	passwd, _ := os.ReadFile("/etc/passwd") // some containers have none
	for line := range strings.Lines(string(passwd)) {
		name, rest, _ := strings.Cut(line, ":")
		_, rest, _ = strings.Cut(rest, ":")
		if strings.HasPrefix(rest, uid+":") && name != "" && !strings.ContainsAny(name[:1], "#+-") {
			return name
		}
	}
	if entry, err := user.LookupId(uid); err == nil && entry.Username != "" {
		return entry.Username
	}
	return uid
}
