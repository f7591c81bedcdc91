package value

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

const machineZoneFile = "/etc/localtime"

// checkZone refuses the local zone if it is only the UTC that Go falls back on in silence:
// for a name with no file, and for a rule such as CET-1CEST, which the C library reads.
func checkZone(zone *time.Location) error {
	if zone != time.Local || zone.String() != "UTC" {
		return nil
	}
	name, isSet := os.LookupEnv("TZ")
	source := "TZ"
	if !isSet {
		name, _ = os.Readlink(machineZoneFile) // a machine without one is on UTC
		source = machineZoneFile
	}
	last := strings.TrimPrefix(name[strings.LastIndex(name, "/")+1:], ":")
	if slices.Contains([]string{"", "UTC", "UTC0", "UTC+0", "UTC-0", "GMT", "GMT0"}, strings.ToUpper(last)) {
		return nil
	}
	return fmt.Errorf("cannot tell your time zone: %s is %q, and this machine has no file for that; "+
		"set TZ to a name in /usr/share/zoneinfo (package tzdata), such as Europe/Berlin", source, name)
}

// MachineZone is the zone of a time in a file that everybody reads, whatever their own TZ says.
func MachineZone() *time.Location {
	data, _ := os.ReadFile(machineZoneFile) // a machine without one is on UTC
	zone, err := time.LoadLocationFromTZData("Local", data)
	if err != nil {
		return time.UTC
	}
	return zone
}
