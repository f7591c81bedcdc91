// The GPUs and the jobs as they are now.

// together makes one report of several machines'.
function together({ hosts, summary }) {
  const all = (list) => hosts.flatMap(({ host, report }) => (report?.[list] ?? []).map((item) => ({
    ...item, host, reason: inItsZone(item.reason, report), flags: item.flags?.map((flag) => inItsZone(flag, report)),
  })));
  const warnings = hosts.flatMap(({ host, error, report }) =>
    (report?.warnings ?? [error]).map((text) => `${host}: ${text}`));
  const names = hosts.map(({ host }) => host);
  return { hosts: names, summary, gpus: all("gpus"), jobs: all("jobs"), drains: all("drains"), warnings };
}

// inItsZone names the zone of the times in a machine's own words, if the page has another.
function inItsZone(words, { jobs, drains }) {
  const zone = /\d\d:\d\d/.test(words) && foreignZone(jobs?.at(-1)?.submitted ?? drains?.[0]?.from);
  return zone ? `${words} (${zone})` : words;
}

function drawStatus() {
  if (!report) return;
  const waiting = report.jobs.filter((job) => job.state === "waiting" && !isBooking(job))
    .sort((a, b) => (a.place ?? 1e9) - (b.place ?? 1e9));
  const underWay = report.jobs.filter((job) => job.state !== "waiting" && !job.sweep);
  const holds = (job, gpu) => holdsItsOwn(job) && job.host === gpu.host && job.devices.includes(device(gpu));
  const free = report.gpus.filter((gpu) => gpu.state === "free").length;
  show("summary", report.summary ?? [
    report.gpus.length ? `${free} of ${plural(report.gpus.length, "GPU")} free` : "No GPUs",
    ...(waiting.length ? [", ", el("span", `${plural(waiting.length, "job")} waiting`)] : []),
  ]);
  show("zone", `All times are ${zoneName()}`);
  if (report.hosts) show("where", report.hosts.join(", "));
  byID("metrics").hidden = Boolean(report.hosts);
  show("gpus", report.gpus.flatMap((gpu, i) => [
    gpu.host !== report.gpus[i - 1]?.host && el("h2", gpu.host),
    gpuCard(gpu, underWay.filter((job) => holds(job, gpu))),
  ]));
  drawElsewhere(underWay.filter((job) => !report.gpus.some((gpu) => holds(job, gpu))));
  drawSweeps(report.jobs.filter((job) => job.sweep));
  drawTimeline();
  drawCalendar();
  drawQueue(waiting);
  drawRuns();
}

function gpuCard(gpu, jobs) {
  const gib = (mib) => orDash(mib, () => Math.round(mib / 1024));
  const meter = (name, part, figure) => [el("span", name), el(".track", fill(".fill", part)), el("span", figure)];
  const { memory_used_mib: used, memory_total_mib: total } = gpu, model = (gpu.name ?? "").replace(/^NVIDIA /, "");
  const meters = el(".meters",
    meter("Memory", used / total, orDash(total, () => `${gib(used)} / ${gib(total)}G`)),
    meter("Compute", gpu.utilization / 100, orDash(gpu.utilization, (value) => value + "%")));
  const users = new Set(jobs.map((job) => job.user));
  if (users.size === 1) tint(meters, jobs[0].user);
  return el("article.gpu" + (gpu.state === "free" ? ".free" : ""),
    el(".row", el("h3", "GPU " + device(gpu)), cut("span.grow.quiet.small", model), gpuBadge(gpu, jobs)),
    jobs.map(holder),
    gpu.processes.slice(0, 4).map(outsider),
    gpu.processes.length > 4 && el(".quiet", `and ${gpu.processes.length - 4} more`),
    Boolean(presentReason(gpu)) && el(".quiet.reason", plain(presentReason(gpu))),
    meters);
}

function gpuBadge(gpu, jobs) {
  if (jobs.length && jobs.every((job) => job.idle_seconds)) {
    return el("span.badge.warn", "idle " + duration(Math.min(...jobs.map((job) => job.idle_seconds))));
  }
  const tone = { free: "good", outside: "warn", drained: "warn", bad: "bad" }[gpu.state] ?? "";
  return el("span.badge." + tone, plain(gpu.state));
}

function holder(job) {
  const time = job.reserved_until ? "until " + clock(job.reserved_until) : age(job.started);
  const standing = job.state === "running" ? [] : [job.state + (job.reason ? ": " + job.reason : "")];
  const which = "job " + label({ ...job, host: null }) + (promise(job) && " · " + promise(job));
  return el("",
    el(".row", userName(job.user), el("span.grow.quiet.small", which), el("span.quiet.small", time)),
    code(title(job)),
    [...standing, ...job.flags].map((note) => el(".flag", plain(note))));
}

function outsider(process) {
  return el("",
    el(".row",
      cut("span.user", process.user ?? "unknown user"),
      el("span.grow.quiet.small", process.pid && "pid " + process.pid),
      el("span.quiet.small", age(process.started))),
    code(process.command));
}

function drawElsewhere(jobs) {
  const where = (job) => {
    if (job.slurm) return "Slurm" + (job.slurm.node ? ", on " + job.slurm.node : "");
    return (job.devices.length ? "GPU " + job.devices.join(",") : "no GPU") + (job.parent ? ", in job " + job.parent : "");
  };
  section("elsewhere", "Other running jobs", jobs, [
    ["State", "medium", (job) => plain(job.state)],
    ["Time", "medium", (job) => age(job.started)],
    ["Where", "wide", (job) => plain(where(job))],
  ]);
}

// section is there only while it has jobs.
function section(id, heading, jobs, columns) {
  const all = [jobColumn(), userColumn, ...columns, commandColumn];
  show(id, jobs.length > 0 && [el("h2", heading), el(".panel", table(all, jobs))]);
}

const drawSweeps = (jobs) => section("sweeps", "Sweeps under way", jobs, [
  ["Runs", "wide", (job) => [...progress(job), causes(results?.tallies[key(job)])]],
]);

function drawCalendar() {
  const bookings = report.jobs.filter(isBooking).map((job) => ({
    ...job, from: job.reserved_from, gpus: needs(job), what: "booking " + label(job), about: job.name,
  }));
  const drains = (report.drains ?? []).map((drain, i) => ({
    ...drain, key: "drain " + i, gpus: "GPU " + drain.devices.join(","), about: drain.reason,
    what: drain.host ? "drain on " + drain.host : "drain",
  }));
  const rows = [...bookings, ...drains].sort((a, b) => Date.parse(a.from) - Date.parse(b.from));
  const notes = (row) => [
    row.cannot_be_kept && el("span.badge.bad", "cannot be kept"), row.cannot_be_kept && " ", plain(row.about),
    ...(row.flags ?? []).map((flag) => el(".flag", plain(flag))),
  ];
  show("calendar", rows.length > 0 && [el("h2", "Bookings and drains"), el(".panel", table([
    ["What", "result", (row) => plain(row.what)],
    userColumn,
    ["On", "medium", (row) => plain(row.gpus)],
    ["From", "medium", (row) => clock(row.from)],
    ["Until", "medium", (row) => (row.reserved_until ? clock(row.reserved_until) : "released")],
    ["Notes", "wide", notes],
  ], rows.slice(0, ROWS.calendar)), more("calendar", ROWS.calendar, rows.length))]);
}

function drawQueue(all) {
  const words = byID("find").value.toLowerCase().split(/\s+/).filter(Boolean);
  const text = (job) => [label(job), job.user, job.name, ...job.command].join(" ").toLowerCase();
  const jobs = all.filter((job) => words.every((word) => text(job).includes(word)));
  byID("find").hidden = all.length < 2 && !words.length;
  const nobody = all.length ? "No waiting job has those words." : "Nobody is waiting.";
  if (!jobs.length) return show("queue", el("p.empty", nobody));
  show("queue", table([
    jobColumn(), userColumn,
    ["Needs", "short", needs],
    ["Waited", "short", (job) => age(job.submitted)],
    ["Starts", "short", (job) => orDash(job.expected_start, (time) => "~" + clock(time))],
    ["Why it waits", "wide", (job) => plain(job.reason)],
    commandColumn,
  ], jobs.slice(0, ROWS.queue)), more("queue", ROWS.queue, jobs.length));
}
