"use strict";

// Names and commands come from other users. They reach the page only as text
// nodes, and the server's content security policy refuses markup from strings.

const STATUS_EVERY_MS = 2000;
const HISTORY_EVERY_MS = 30000;
const PATIENCE_MS = 20000;
const MAX_QUEUE_ROWS = 50;
const USER_COLORS = 8;
const HOUR_MS = 3600e3;

let report = null;
let past = null;
let period = "24h";
let clockOffsetMs = 0;

// Building blocks.

function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const byID = (id) => document.getElementById(id);

// show leaves alone what has not changed, so that a selection or a tooltip lasts.
function show(id, ...children) {
  patch(byID(id), el("", ...children));
}

function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((node, i) => {
    const present = old.childNodes[i];
    if (!present) old.append(node);
    else if (present.cloneNode().isEqualNode(node.cloneNode())) patch(present, node);
    else present.replaceWith(node);
  });
}

// plain spells out control characters and direction overrides, as the terminal does.
function plain(text) {
  return String(text ?? "").replace(/[\p{Cc}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]/gu, (c) =>
    c === "\n" ? "\\n" : "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

function cut(spec, text) {
  const node = el(spec + ".cut", plain(text));
  node.title = plain(text);
  return node;
}

// Users get colours as they appear, the most distinct ones first.
const colors = new Map();
function tint(node, user) {
  if (!colors.has(user)) colors.set(user, colors.size % USER_COLORS);
  node.style.setProperty("--user", `var(--user${colors.get(user)})`);
  return node;
}

const userName = (user) => tint(cut("span.user", user), user);
const percent = (fraction) => (100 * Math.min(Math.max(fraction || 0, 0), 1)).toFixed(2) + "%";

function fill(spec, fraction) {
  const node = el(spec);
  node.style.width = percent(fraction);
  return node;
}

// A column is [title, class, cell of a row]. On a phone, rows become cards.
function table(columns, rows) {
  const cell = ([title, kind, content], row) => {
    const node = el("td." + kind, content(row));
    if (kind !== "wide" && title !== "User") node.dataset.label = title;
    return node;
  };
  return el("table",
    el("thead", el("tr", columns.map(([title, kind]) => el("th." + kind, title)))),
    el("tbody", rows.map((row) => el("tr", columns.map((column) => cell(column, row))))));
}

// Words.

const now = () => Date.now() + clockOffsetMs;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const orDash = (value, format) => (value == null ? "–" : format(value));
const label = (job) => (job.run ? `${job.id}.${job.run}` : String(job.id));
const device = (gpu) => (gpu.mig == null ? String(gpu.index) : `${gpu.index}:${gpu.mig}`);
const age = (time) => orDash(time, () => duration((now() - Date.parse(time)) / 1000));
const size = (mib) => (mib < 1024 ? `${mib}M` : `${+(mib / 1024).toFixed(1)}G`);
const energy = (joules) => (joules < 3.6e6 ? `${Math.round(joules / 3600)} Wh` : `${(joules / 3.6e6).toFixed(1)} kWh`);

function duration(seconds) {
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(Math.floor(seconds), 0)}s`;
  if (hours < 1) return `${minutes}m`;
  if (hours < 24) return `${hours}h` + (minutes % 60 ? ` ${minutes % 60}m` : "");
  return `${Math.floor(hours / 24)}d` + (hours % 24 ? ` ${hours % 24}h` : "");
}

const day = (date) => date.toLocaleDateString([], { month: "short", day: "numeric" });
const timeOfDay = (date) => date.toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

function clock(time) {
  const date = new Date(time);
  return day(date) === day(new Date(now())) ? timeOfDay(date) : `${day(date)} ${timeOfDay(date)}`;
}

function title(job) {
  const quote = (word) => (/^[\w+=.,/:@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return job.name || job.command.map(quote).join(" ") || "reservation";
}

function promise(job) {
  if (job.memory_promised_mib) return size(job.memory_promised_mib);
  return job.memory_percent ? `${+job.memory_percent.toFixed(1)}%` : "";
}

const progress = ({ succeeded, total, failed, running }) => `${succeeded} of ${total} runs succeeded, ${failed} failed, ${running} running`;

// The present.

function drawStatus() {
  const waiting = report.jobs.filter((job) => job.state === "waiting").sort((a, b) => (a.place ?? 1e9) - (b.place ?? 1e9));
  const underWay = report.jobs.filter((job) => job.state !== "waiting" && !job.sweep);
  const devices = report.gpus.map(device);
  const onCard = (job) => !job.parent && !job.slurm && job.devices.some((name) => devices.includes(name));
  const free = report.gpus.filter((gpu) => gpu.state === "free").length;
  show("summary", devices.length ? `${free} of ${plural(devices.length, "GPU")} free` : "No GPUs",
    waiting.length > 0 && [", ", el("span", `${plural(waiting.length, "job")} waiting`)]);
  show("gpus", report.gpus.map((gpu) => gpuCard(gpu, underWay.filter((job) => onCard(job) && job.devices.includes(device(gpu))))));
  drawElsewhere(underWay.filter((job) => !onCard(job)));
  drawQueue(waiting);
}

function gpuCard(gpu, jobs) {
  const gib = (mib) => orDash(mib, () => Math.round(mib / 1024));
  const meter = (name, fraction, figure) => [el("span", name), el(".track", fill(".fill", fraction)), el("span", figure)];
  const meters = el(".meters",
    meter("Memory", gpu.memory_used_mib / gpu.memory_total_mib, orDash(gpu.memory_total_mib, (total) => `${gib(gpu.memory_used_mib)} / ${gib(total)}G`)),
    meter("Compute", gpu.utilization / 100, orDash(gpu.utilization, (value) => value + "%")));
  const users = new Set(jobs.map((job) => job.user));
  if (users.size === 1) tint(meters, jobs[0].user);
  return el("article.gpu" + (gpu.state === "free" ? ".free" : ""),
    el(".row", el("h3", "GPU " + device(gpu)), cut("span.grow.quiet.small", (gpu.name ?? "").replace(/^NVIDIA /, "")), gpuBadge(gpu, jobs)),
    jobs.map(holder),
    gpu.processes.slice(0, 4).map(outsider),
    gpu.processes.length > 4 && el(".quiet", `and ${gpu.processes.length - 4} more`),
    gpu.reason && el(".quiet.reason", plain(gpu.reason)),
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
  const notes = job.state === "running" ? job.flags : [job.state + (job.reason ? ": " + job.reason : ""), ...job.flags];
  return el("",
    el(".row", userName(job.user), el("span.grow.quiet.small", "job " + label(job), promise(job) && " · " + promise(job)), el("span.quiet.small", time)),
    cut("code", title(job)),
    notes.map((note) => el(".flag", plain(note))));
}

function outsider(process) {
  return el("",
    el(".row", cut("span.user", process.user ?? "unknown user"), el("span.grow.quiet.small", process.pid && "pid " + process.pid), el("span.quiet.small", age(process.started))),
    cut("code", process.command));
}

function drawElsewhere(jobs) {
  const where = (job) => {
    if (job.slurm) return "Slurm" + (job.slurm.node ? ", on " + job.slurm.node : "");
    return (job.devices.length ? "GPU " + job.devices.join(",") : "no GPU") + (job.parent ? ", in job " + job.parent : "");
  };
  show("elsewhere", jobs.length > 0 && [el("h2", "Other running jobs"), el(".panel", table([
    ["Job", "narrow", label],
    ["User", "medium", (job) => userName(job.user)],
    ["State", "medium", (job) => plain(job.state)],
    ["Time", "medium", (job) => age(job.started)],
    ["Where", "wide", (job) => plain(where(job))],
    ["Command", "wide", (job) => cut("code", title(job))],
  ], jobs))]);
}

function drawQueue(jobs) {
  if (!jobs.length) return show("queue", el("p.empty", "Nobody is waiting."));
  show("queue", table([
    ["Job", "narrow", label],
    ["User", "medium", (job) => userName(job.user)],
    ["Needs", "short", (job) => (promise(job) ? `${job.num} × ${promise(job)}` : plural(job.num, "GPU"))],
    ["Waited", "short", (job) => age(job.submitted)],
    ["Starts", "short", (job) => orDash(job.expected_start, (time) => "~" + clock(time))],
    ["Why it waits", "wide", (job) => [plain(job.reason), job.sweep && el(".quiet.small", progress(job.sweep))]],
    ["Command", "wide", (job) => cut("code", title(job))],
  ], jobs.slice(0, MAX_QUEUE_ROWS)), jobs.length > MAX_QUEUE_ROWS && el("p.empty", `and ${jobs.length - MAX_QUEUE_ROWS} more`));
}

// The past.

function drawTimeline() {
  if (!report || !past) return;
  if (!past.timeline.length) return show("timeline", el("p.empty", "No job has held a GPU in this period."));
  const from = Date.parse(past.usage.from), to = Date.parse(past.usage.to);
  const along = (time) => (time - from) / (to - from);
  const devices = new Set([...report.gpus.map(device), ...past.timeline.map((span) => span.device)]);
  const rows = [...devices].flatMap((name) => [
    el("span", "GPU " + plain(name)),
    lanes(past.timeline.filter((span) => span.device === name), along),
  ]);
  show("timeline", el(".chart", rows, el("span"), axis(from, to, along)));
}

// lanes stacks the spans that overlap. The others take the full height.
function lanes(spans, along) {
  const HANDOVER_MS = 1000; // the next job may start before the last one is recorded
  const groups = [];
  for (const span of spans) {
    const start = Date.parse(span.from), free = (end) => end <= start + HANDOVER_MS;
    if (groups.at(-1)?.ends.every(free) ?? true) groups.push({ ends: [], members: [] });
    const { ends, members } = groups.at(-1);
    const lane = ends.some(free) ? ends.findIndex(free) : ends.length;
    ends[lane] = Date.parse(span.to);
    members.push([span, lane]);
  }
  const row = el(".lanes", groups.flatMap(({ ends, members }) => members.map(([span, lane]) => {
    const what = span.jobs > 1 ? plural(span.jobs, "job") : plain(span.title);
    const node = tint(el("button.span", el("span.cut", el("b", plain(span.user)), el("span.what", " ", what))), span.user);
    const start = along(Date.parse(span.from)), end = along(Date.parse(span.to));
    Object.assign(node.style, { right: percent(1 - end), width: percent(end - start), top: percent(lane / ends.length), height: percent(1 / ends.length) });
    node.title = plain(`GPU ${span.device}, ${span.user}, ${clock(span.from)} to ${span.live ? "now" : clock(span.to)}. ` +
      `Job ${span.job}${span.jobs > 1 ? ` and ${span.jobs - 1} more` : ""}: ${span.title}`);
    return node;
  })));
  row.style.setProperty("--lanes", groups.reduce((most, { ends }) => Math.max(most, ends.length), 1));
  return row;
}

function axis(from, to, along) {
  const width = byID("timeline").clientWidth - 90, room = 64 / width;
  const hours = [1 / 6, 0.5, 1, 2, 3, 6, 12, 24, 48, 168, 336].find((step) => along(from + step * HOUR_MS) >= room) ?? 720;
  const ticks = [];
  // Steps are added to the local time, so that they stay on the hour when the clocks change.
  const date = new Date(from);
  for (date.setHours(0, 0, 0, 0); date < to; date.setMinutes(date.getMinutes() + Math.round(hours * 60))) {
    if (along(date) < room / 4 || along(date) > 1 - room) continue;
    const tick = el("span.tick", timeOfDay(date) === "00:00" ? day(date) : timeOfDay(date));
    tick.style.left = percent(along(date));
    ticks.push(tick);
  }
  return el(".axis", ticks, el("span.tick.now", "now"));
}

function drawUsage() {
  const { users, from, to } = past.usage;
  show("period", "in the last " + duration((Date.parse(to) - Date.parse(from)) / 1000).replace(/^1d$/, "24h"));
  if (!users.length) return show("usage", el("p.empty", "No job has asked for a GPU in this period."));
  const most = users[0].gpu_hours, hours = (value) => value.toFixed(1);
  const bar = ({ user, gpu_hours: all, idle_gpu_hours: idle }) => tint(el(".track", fill(".fill", (all - idle) / most), fill(".fill.idle", idle / most)), user);
  show("usage", table([
    ["User", "medium", (row) => userName(row.user)],
    ["Held (hatched: idle)", "wide", bar],
    ["GPU-hours", "number", (row) => el("b", hours(row.gpu_hours))],
    ["Idle", "narrow.number", (row) => orDash(row.idle_gpu_hours, hours)],
    ["Energy", "number", (row) => orDash(row.energy_joules, energy)],
    ["Jobs", "narrow.number", (row) => String(row.jobs)],
    ["Mean wait", "number", (row) => orDash(row.mean_wait_seconds, duration)],
    ["Max wait", "number", (row) => orDash(row.max_wait_seconds, duration)],
  ], users));
}

// Keeping up.

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("gpurun --web does not answer. This page keeps trying.");
  });
  if (!response.ok) throw new Error(await response.text());
  // Ages go by the server's clock. Its header has only seconds, so small differences are left.
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffsetMs = Math.abs(offset) > 5000 ? offset : 0;
  return response.json();
}

let pastPeriod = "", pastJobs = "", pastAt = 0, pastTookMs = 0;

// The history is dearer to read than the status, so it waits for a job to come or
// go, and takes a tenth of the server's time at most.
async function refreshPast() {
  const asked = period, began = Date.now(), jobs = report.jobs.map((job) => label(job) + job.state).join();
  const rest = Math.max(10 * pastTookMs, jobs === pastJobs ? HISTORY_EVERY_MS : 0);
  if (asked === pastPeriod && began - pastAt < rest) return;
  const answer = await get(`api/history?since=${asked}&last=1`);
  if (asked !== period) return;
  [past, pastPeriod, pastJobs, pastAt, pastTookMs] = [answer, asked, jobs, began, Date.now() - began];
  drawTimeline();
  drawUsage();
}

let timer, refreshing = false, updated = null;

async function refresh() {
  clearTimeout(timer);
  if (refreshing) return;
  refreshing = true;
  let failure = null;
  try {
    report = await get("api/status");
    updated = now();
    drawStatus();
    await refreshPast();
  } catch (error) {
    failure = error.message;
  }
  refreshing = false;
  document.body.classList.toggle("stale", failure != null);
  show("pulse", failure == null ? "Live" : "Offline" + (updated ? " since " + clock(updated) : ""));
  show("warnings", [failure, ...(report?.warnings ?? [])].filter(Boolean).map((text) => el("p.warning", plain(text.trim()))));
  if (!document.hidden) timer = setTimeout(refresh, STATUS_EVERY_MS);
}

byID("periods").addEventListener("click", ({ target }) => {
  if (!target.value) return;
  period = target.value;
  for (const button of byID("periods").children) button.ariaPressed = String(button === target);
  byID("picked").hidden = true;
  refresh();
});

// A phone has no tooltips.
byID("timeline").addEventListener("click", ({ target }) => {
  const span = target.closest(".span");
  byID("picked").hidden = !span;
  show("picked", span?.title);
});

addEventListener("resize", drawTimeline);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
