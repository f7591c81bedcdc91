package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// linkedVersion is set with -ldflags=-X=gpurun/internal/cli.linkedVersion=1.2.3.
var linkedVersion string

func (c *call) version([]string) error {
	info, _ := debug.ReadBuildInfo()
	return c.print(describeBuild(linkedVersion, cmp.Or(info, new(debug.BuildInfo))) + "\n")
}

func describeBuild(linked string, info *debug.BuildInfo) string {
	version := cmp.Or(linked, info.Main.Version)
	if version == "" || version == "(devel)" {
		version = "of unknown version, built without its git history"
	}
	driver := "nvidia-smi"
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}) {
		driver = "NVML"
	}
	return fmt.Sprintf("gpurun %s (%s, %s/%s, reads %s)", strings.TrimPrefix(version, "v"), runtime.Version(), runtime.GOOS,
		runtime.GOARCH, driver)
}
