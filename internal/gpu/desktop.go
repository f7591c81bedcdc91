package gpu

import (
	"path"
	"slices"
	"strings"

	"gpurun/internal/sys/proc"
)

// contextMiB is less than any CUDA context takes.
const contextMiB = 100

// desktopPrograms are the starts of their names.
const desktopPrograms = "kwin_ plasmashell gnome- mutter ptyxis nautilus xdg-desktop-portal cosmic- Hyprland Xorg Xwayland"

// markDesktop picks the desktop's programs from those that both compute and
// draw, as all do that use Vulkan. A simulator or a renderer must still count.
func (c *Card) markDesktop() {
	for i := range c.Processes {
		p := &c.Processes[i]
		if p.Graphics || !p.draws {
			continue
		}
		if args := proc.Args(p.PID); p.name == "" && len(args) > 0 {
			p.name = args[0]
		}
		name := path.Base(p.name)
		p.Graphics = p.MiB >= 0 && p.MiB < contextMiB && !strings.Contains(name, "python") ||
			slices.ContainsFunc(strings.Fields(desktopPrograms), func(start string) bool {
				return strings.HasPrefix(name, start)
			})
	}
}
