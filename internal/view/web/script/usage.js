// Each user's use in the period.

function drawUsage() {
  show("period", "in the last " + period());
  if (!past) return show("usage", el("p.empty", "The history cannot be read."));
  const { users } = past.usage;
  if (!users.length) return show("usage", el("p.empty", "No job has asked for a GPU in this period."));
  const most = Math.max(...users.map((row) => row.gpu_hours + row.outside_gpu_hours));
  const hours = (value) => value.toFixed(1), anyOutside = users.some((row) => row.outside_gpu_hours > 0);
  const track = ({ user, gpu_hours: all, idle_gpu_hours: idle, outside_gpu_hours: outside }) => tint(el(".track",
    fill(".fill", (all - idle) / most), fill(".fill.idle", idle / most), fill(".fill.outside", outside / most)), user);
  show("usage", table([
    ["User", "medium", (row) => userName(row.user)],
    [anyOutside ? "Held (hatched: idle; pale: outside)" : "Held (hatched: idle)", "wide", track],
    ["GPU-hours", "number", (row) => el("b", hours(row.gpu_hours))],
    anyOutside && ["Outside gpurun", "number", (row) => el("b", hours(row.outside_gpu_hours))],
    ["Idle", "narrow.number", (row) => orDash(row.idle_gpu_hours, hours)],
    ["Energy", "number", (row) => orDash(row.energy_joules, energy)],
    ["Jobs", "narrow.number", (row) => String(row.jobs)],
    ["Mean wait", "number", (row) => orDash(row.mean_wait_seconds, duration)],
    ["Max wait", "number", (row) => orDash(row.max_wait_seconds, duration)],
  ].filter(Boolean), users));
}
