"use strict";

// Names and commands come from other users. They reach the page only as text
// nodes, and the server's content security policy refuses markup from strings.

const STATUS_EVERY_MS = 2000;
const HISTORY_EVERY_MS = 30000;
const LATE_MS = 3000;
const PATIENCE_MS = 20000;
const ROWS = { queue: 20, results: 10, runs: 200 }; // at first
const USER_COLORS = 8;
const HOUR_MS = 3600e3;

let report = null; // with --hosts, all machines' GPUs and jobs, each with its host
let past = null, results = null, runs = null;
let clockOffsetMs = 0;

// What the reader has chosen is in the address, so that it outlives a reload and can be sent.
const choices = () => new URLSearchParams(location.hash.slice(1));
const chosen = (name) => choices().get(name) ?? "";
const period = () => [...byID("periods").children].find((button) => button.value === chosen("period"))?.value ?? "24h";

function choosing(name, value) {
  const all = choices();
  if (value) all.set(name, value);
  else all.delete(name);
  return "#" + all;
}

// Building blocks.

function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const byID = (id) => document.getElementById(id);

function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

// show changes nodes in place, so that the focus, a selection or a tooltip lasts.
function show(id, ...children) {
  patch(byID(id), el("", ...children));
}

// patch pairs children by their keys, and those that have none by their order.
function patch(old, fresh) {
  const wanted = [...fresh.childNodes], keys = new Set(wanted.map((node) => node.dataset?.key));
  for (const node of [...old.children]) if (node.dataset.key && !keys.has(node.dataset.key)) node.remove();
  let present = old.firstChild;
  for (const node of wanted) {
    if (present?.nodeName !== node.nodeName || present.dataset?.key !== node.dataset?.key) {
      old.insertBefore(node, present);
      continue;
    }
    if (node.attributes) {
      copyAttributes(present, node);
      patch(present, node);
    } else if (present.data !== node.data) present.data = node.data;
    present = present.nextSibling;
  }
  while (present?.nextSibling) present.nextSibling.remove();
  present?.remove();
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value; // the policy refuses it as an attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// plain spells out control characters and direction overrides, as the terminal does.
function plain(text) {
  return String(text ?? "").replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, (c) =>
    c === "\n" ? "\\n" : "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

function cut(spec, text) {
  const node = el(spec + ".cut", plain(text));
  node.title = plain(text);
  return node;
}

// code wraps. A long one loses its middle, except on a phone, which has no tooltips.
function code(text) {
  const all = [...plain(text)], shorten = all.length > 90 && !matchMedia("(max-width: 820px)").matches;
  return Object.assign(el("code", (shorten ? [...all.slice(0, 44), "…", ...all.slice(-44)] : all).join("")), { title: plain(text) });
}

// Users get colours as they appear, the most distinct ones first, and the browser remembers.
const colored = [];
try {
  colored.push(...JSON.parse(localStorage.gpurunUsers));
} catch { /* a first visit, or storage is turned off */ }

function tint(node, user) {
  if (!colored.includes(user)) {
    colored.push(user);
    try {
      localStorage.gpurunUsers = JSON.stringify(colored);
    } catch { /* then they last until a reload */ }
  }
  node.style.setProperty("--user", `var(--user${colored.indexOf(user) % USER_COLORS})`);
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
    if (kind !== "wide" && kind !== "result" && (title !== "User" || kind === "param")) node.dataset.label = title;
    return node;
  };
  return el("table",
    el("thead", el("tr", columns.map(([title, kind]) => el("th." + kind, title)))),
    el("tbody", rows.map((row) => keyed(row.id ? label(row) : row.user, el("tr", columns.map((column) => cell(column, row)))))));
}

// more says that a table is cut, and leads to the rest.
function more(name, shown, all) {
  const button = Object.assign(el("button.more", all > 5 * shown ? "Show more" : "Show all"), { value: name });
  return all > shown && keyed("more", el("p.empty", `${shown} of ${all} are shown. `, button));
}

// Words.

const now = () => Date.now() + clockOffsetMs;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const orDash = (value, format) => (value == null ? "–" : format(value));
const key = (job) => (job.host ? `${job.host}:${job.id}` : String(job.id)); // a run has its sweep's
const label = (job) => key(job) + (job.run ? "." + job.run : "");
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

const day = (date, year) => date.toLocaleDateString([], { year, month: "short", day: "numeric" });
const timeOfDay = (date) => date.toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

function clock(time) {
  const date = new Date(time), today = new Date(now());
  if (date.toDateString() === today.toDateString()) return timeOfDay(date);
  return `${day(date, date.getFullYear() === today.getFullYear() ? undefined : "numeric")} ${timeOfDay(date)}`;
}

function title(job) {
  const quote = (word) => (/^[\w+=.,/:@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return job.name || (job.command ?? []).map(quote).join(" ") || "reservation";
}

function promise(job) {
  if (job.memory_promised_mib) return size(job.memory_promised_mib);
  return job.memory_percent ? `${+job.memory_percent.toFixed(1)}%` : "";
}

const counts = (numbers) => Object.entries(numbers).filter(([, count]) => count > 0)
  .flatMap(([word, count]) => [", ", el(word === "failed" ? "b.failure" : "span", `${count} ${word}`)]);

function progress(job) {
  const { total, succeeded, running, waiting } = job.sweep;
  // Older versions count a cancelled run as failed. The history tells them apart.
  const cancelled = Math.max(job.sweep.cancelled ?? 0, results?.tallies[key(job)]?.cancelled ?? 0);
  const failed = Math.min(job.sweep.failed, total - waiting - running - succeeded - cancelled);
  return [`${succeeded} of ${total} succeeded`, ...counts({ failed, cancelled, running, waiting })];
}

function outcome(job, answer) {
  if (job.runs) {
    const { succeeded = 0, ...others } = answer.tallies[key(job)] ?? {};
    return [`${succeeded} of ${job.runs} succeeded`, ...counts(others), job.reason && el(".quiet.small", plain(job.reason))];
  }
  if (job.state === "succeeded") return "";
  return [job.state === "failed" && job.exit_code != null && el("", "exit code " + job.exit_code), job.reason && el(".quiet.small", plain(job.reason))];
}

function stateBadge({ state }) {
  const tone = { succeeded: "fine", failed: "bad", timed_out: "bad", lost: "bad" }[state];
  return el("span.badge." + (typeof tone === "string" ? tone : ""), plain(state.replace("_", " ")));
}

const jobCell = (job) => (job.sweep || job.runs || job.run ? Object.assign(el("a", label(job)), { href: choosing("sweep", key(job)), title: "The sweep's runs" }) : label(job));
const jobColumn = () => ["Job", report.hosts ? "medium" : "narrow", jobCell];
const userColumn = ["User", "medium", (job) => userName(job.user)];
const commandColumn = ["Command", "wide", (job) => code(title(job))];

// The present.

function together({ hosts, summary }) {
  const all = (list) => hosts.flatMap(({ host, report }) => (report?.[list] ?? []).map((item) => ({ ...item, host })));
  const warnings = hosts.flatMap(({ host, error, report }) => (report?.warnings ?? [error]).map((text) => `${host}: ${text}`));
  return { hosts: hosts.map(({ host }) => host), summary, gpus: all("gpus"), jobs: all("jobs"), warnings };
}

function drawStatus() {
  if (!report) return;
  const waiting = report.jobs.filter((job) => job.state === "waiting" && !job.reserved_from).sort((a, b) => (a.place ?? 1e9) - (b.place ?? 1e9));
  const underWay = report.jobs.filter((job) => job.state !== "waiting" && !job.sweep);
  const holds = (job, gpu) => !job.parent && !job.slurm && job.host === gpu.host && job.devices.includes(device(gpu));
  const free = report.gpus.filter((gpu) => gpu.state === "free").length;
  show("summary", report.summary ?? [report.gpus.length ? `${free} of ${plural(report.gpus.length, "GPU")} free` : "No GPUs",
    ...(waiting.length ? [", ", el("span", `${plural(waiting.length, "job")} waiting`)] : [])]);
  if (report.hosts) show("where", report.hosts.join(", "));
  byID("metrics").hidden = Boolean(report.hosts);
  show("gpus", report.gpus.flatMap((gpu, i) => [
    gpu.host !== report.gpus[i - 1]?.host && el("h2", gpu.host),
    gpuCard(gpu, underWay.filter((job) => holds(job, gpu))),
  ]));
  drawElsewhere(underWay.filter((job) => !report.gpus.some((gpu) => holds(job, gpu))));
  drawSweeps(report.jobs.filter((job) => job.sweep));
  drawBookings(report.jobs.filter((job) => job.state === "waiting" && job.reserved_from));
  drawQueue(waiting);
  drawRuns();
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
    el(".row", userName(job.user), el("span.grow.quiet.small", "job " + label({ ...job, host: null }), promise(job) && " · " + promise(job)), el("span.quiet.small", time)),
    code(title(job)),
    notes.map((note) => el(".flag", plain(note))));
}

function outsider(process) {
  return el("",
    el(".row", cut("span.user", process.user ?? "unknown user"), el("span.grow.quiet.small", process.pid && "pid " + process.pid), el("span.quiet.small", age(process.started))),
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
  show(id, jobs.length > 0 && [el("h2", heading), el(".panel", table([jobColumn(), userColumn, ...columns, commandColumn], jobs))]);
}

const needs = (job) => (promise(job) ? `${job.num} × ${promise(job)}` : plural(job.num, "GPU"));
const drawSweeps = (jobs) => section("sweeps", "Sweeps under way", jobs, [["Runs", "wide", progress]]);

function drawBookings(jobs) {
  section("bookings", "Bookings", jobs.sort((a, b) => Date.parse(a.reserved_from) - Date.parse(b.reserved_from)), [
    ["Holds", "short", (job) => (job.devices.length ? plain("GPU " + job.devices.join(",")) : needs(job))],
    ["From", "medium", (job) => clock(job.reserved_from)],
    ["Until", "medium", (job) => orDash(job.reserved_until, clock)],
  ]);
}

function drawQueue(all) {
  const words = byID("find").value.toLowerCase().split(/\s+/).filter(Boolean);
  const text = (job) => [label(job), job.user, job.name, ...job.command].join(" ").toLowerCase();
  const jobs = all.filter((job) => words.every((word) => text(job).includes(word)));
  byID("find").hidden = all.length < 2 && !words.length;
  if (!jobs.length) return show("queue", el("p.empty", all.length ? "No waiting job has those words." : "Nobody is waiting."));
  show("queue", table([
    jobColumn(), userColumn,
    ["Needs", "short", needs],
    ["Waited", "short", (job) => age(job.submitted)],
    ["Starts", "short", (job) => orDash(job.expected_start, (time) => "~" + clock(time))],
    ["Why it waits", "wide", (job) => plain(job.reason)],
    commandColumn,
  ], jobs.slice(0, ROWS.queue)), more("queue", ROWS.queue, jobs.length));
}

// Results.

function drawResults() {
  const users = new Set([...(results?.users ?? []), chosen("user")].filter(Boolean));
  show("user", ["", ...users].map((user) => Object.assign(el("option", plain(user) || "Everybody"), { value: user })));
  byID("user").value = chosen("user");
  if (!results) return show("results", el("p.empty", "The history cannot be read."));
  if (!results.matched) return show("results", el("p.empty", `No job${chosen("user") && " of " + plain(chosen("user"))} has ${chosen("failed") ? "failed" : "ended"} in this period.`));
  show("results", table([
    jobColumn(), userColumn,
    ["Result", "result", stateBadge],
    ["Ended", "medium", (job) => clock(job.ended)],
    ["Ran", "narrow", (job) => (job.runs ? "–" : duration(job.ran_seconds))],
    ["Details", "wide", (job) => outcome(job, results)],
    commandColumn,
  ], results.jobs), more("results", results.jobs.length, results.matched));
}

// drawRuns shows the chosen sweep: its ended runs, and those under way.
function drawRuns() {
  const wanted = chosen("sweep");
  if (!wanted || runs?.of !== wanted) return show("runs");
  const live = report.jobs.filter((job) => key(job) === wanted), sweep = live.find((job) => job.sweep) ?? runs.sweep;
  const mine = (job) => !chosen("failed") && [job.user, ""].includes(chosen("user"));
  const underWay = live.filter((job) => job.run && mine(job) && !runs.jobs.some(({ run }) => run === job.run));
  const rows = [...runs.jobs, ...underWay].sort((a, b) => a.run - b.run);
  const names = [...new Set(rows.flatMap((job) => Object.keys(job.params ?? {})))];
  const value = (job, name) => (Object.hasOwn(job.params ?? {}, name) ? plain(job.params[name]) : "");
  const close = Object.assign(el("a", "Close"), { href: choosing("sweep", "") });
  show("runs", el(".panel",
    el(".about", el(".row", el("h3", "Sweep " + plain(wanted)), el(".grow", sweep && userName(sweep.user)), close),
      sweep && [code(title(sweep)), el("", sweep.sweep ? progress(sweep) : outcome(sweep, runs))],
      runs.failures.slice(0, 8).map(({ cause, runs, shared }) =>
        el(".quiet", plain(`${plural(runs.length, "run")}: ${cause}` + (shared.length && runs.length > 1 ? ` (all ${shared.join(" ")})` : ""))))),
    rows.length ? table([
      ["Run", "narrow", (job) => `${job.id}.${job.run}`],
      ...names.map((name) => [plain(name), "param", (job) => value(job, name)]),
      ["Result", "result", stateBadge],
      ["Ran", "narrow", (job) => (job.ended ? duration(job.ran_seconds) : age(job.started))],
      ["Peak", "narrow", (job) => orDash(job.peak_memory_mib, size)],
      ["Details", "wide", (job) => job.ended && outcome(job, runs)],
      ...(names.length ? [] : [commandColumn]),
    ], rows) : el("p.empty", sweep ? "None of its runs so far passes the filters." : "No such sweep is known."),
    more("runs", runs.jobs.length, runs.matched)));
}

// The past.

let currentBar = "";

function drawTimeline() {
  byID("held").hidden = !past?.timeline;
  if (!past?.timeline) return;
  if (!past.timeline.length) return show("timeline", el("p.empty", "No job has held a GPU in this period."));
  const from = Date.parse(past.usage.from), to = Date.parse(past.usage.to);
  const along = (time) => (time - from) / (to - from);
  const devices = new Set([...report.gpus.map(device), ...past.timeline.map((span) => span.device)]);
  const rows = [...devices].flatMap((name) => [
    el("span", "GPU " + plain(name)),
    lanes(past.timeline.filter((span) => span.device === name), along),
  ]);
  const chart = el(".chart", rows, el("span"), axis(from, to, along)), hadFocus = byID("timeline").contains(document.activeElement);
  // It is one stop for Tab, and the arrow keys move within it.
  const bars = [...chart.querySelectorAll(".span")];
  (bars.find((bar) => bar.dataset.key === currentBar) ?? bars[0]).tabIndex = 0;
  show("timeline", chart);
  if (hadFocus) byID("timeline").querySelector('[tabindex="0"]').focus({ preventScroll: true });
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
    // Brief jobs with gaps between them fill only as much of the bar's height as they did of its time.
    const held = span.jobs > 1 ? span.held_seconds * 1000 / (Date.parse(span.to) - Date.parse(span.from)) : 1, sparse = held < 0.8;
    const node = tint(el("button.span" + (sparse ? ".sparse" : ""), !sparse && el("span.cut", el("b", plain(span.user)), el("span.what", " ", what))), span.user);
    keyed(`${span.device} ${span.job}`, node).tabIndex = -1;
    node.style.setProperty("--held", percent(held));
    const start = along(Date.parse(span.from)), end = along(Date.parse(span.to));
    Object.assign(node.style, { right: percent(1 - end), width: percent(end - start), top: percent(lane / ends.length), height: percent(1 / ends.length) });
    node.title = plain(`GPU ${span.device}, ${span.user}, ${clock(span.from)} to ${span.live ? "now" : clock(span.to)}. ` +
      `Job ${span.job}${span.jobs > 1 ? ` and ${span.jobs - 1} more, ${duration(span.held_seconds)} in all` : ""}: ${span.title}`);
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
  for (const id of ["period", "held-period"]) show(id, "in the last " + period());
  if (!past) return show("usage", el("p.empty", "The history cannot be read."));
  const { users } = past.usage;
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

// What is wrong, in a banner that stays in view.
let statusTrouble = null, pastTroubles = [], updated = null;

function drawTrouble() {
  const lines = (texts) => [...new Set(texts)].filter(Boolean).map((text) => el("p.warning", plain(text.trim())));
  const warnings = report?.warnings ?? [];
  document.body.classList.toggle("stale", statusTrouble != null);
  show("pulse", statusTrouble == null ? "Live" : "Offline" + (updated ? " since " + clock(updated) : ""));
  show("trouble", lines(statusTrouble ? [statusTrouble + (updated ? ` What you see is from ${clock(updated)}.` : "")] : pastTroubles.filter((text) => !warnings.includes(text))));
  show("warnings", lines(warnings));
}

// repeat keeps work going, one at a time, and returns a function that brings its next turn forward.
function repeat(work) {
  let timer, busy = false, again = false;
  return async function turn() {
    clearTimeout(timer);
    if ((again = busy)) return;
    busy = true;
    try {
      await work();
    } finally {
      busy = false;
      if (again || !document.hidden) timer = setTimeout(turn, again ? 0 : STATUS_EVERY_MS);
    }
  };
}

const refreshStatus = repeat(async () => {
  const late = setTimeout(() => {
    if (!report) return; // the first answer waits for the driver, or for ssh
    statusTrouble ??= "gpurun --web is not answering.";
    drawTrouble();
  }, LATE_MS);
  try {
    const answer = await get("api/status");
    [report, updated, statusTrouble] = [answer.hosts ? together(answer) : answer, now(), null];
    drawStatus();
    refreshPast();
  } catch (error) {
    statusTrouble = error.message.trim();
  }
  clearTimeout(late);
  drawTrouble();
});

let pastQuestion = "", pastJobs = "", pastAt = 0, pastTookMs = 0;
const question = () => JSON.stringify([location.hash, ROWS.results, ROWS.runs]);

// The history is dearer to read than the status, so it waits for a job to come or
// go, and takes a tenth of the server's time at most.
const refreshPast = repeat(async () => {
  if (!report) return;
  const asked = question(), began = Date.now(), jobs = report.jobs.map((job) => label(job) + job.state + JSON.stringify(job.sweep)).join() + report.warnings;
  const rest = Math.max(Math.min(10 * pastTookMs, 2 * HISTORY_EVERY_MS), jobs === pastJobs && past && results ? HISTORY_EVERY_MS : 0);
  if (asked === pastQuestion && began - pastAt < rest) return;
  const troubles = [], sweep = chosen("sweep");
  const ask = (route, query) => get(`api/${route}?${new URLSearchParams(query)}`).catch((error) => void troubles.push(error.message));
  const filters = { user: chosen("user"), failed: chosen("failed") };
  document.body.classList.toggle("asking", asked !== pastQuestion);
  const answers = await Promise.all([
    ask(report.hosts ? "usage" : "history", { since: period(), last: 1 }),
    ask("results", { ...filters, since: period(), last: ROWS.results }),
    sweep && ask("results", { ...filters, sweep, last: ROWS.runs }),
  ]);
  if (asked !== question()) return;
  document.body.classList.remove("asking");
  const opened = sweep && sweep !== runs?.of;
  [past, results, runs] = [answers[0], answers[1], answers[2] && { ...answers[2], of: sweep }];
  [pastQuestion, pastJobs, pastAt, pastTookMs] = [asked, jobs, began, Date.now() - began];
  const missing = (past?.hosts ?? []).filter(({ error }) => error).map(({ host, error }) => `${host}: ${error}`);
  pastTroubles = [...troubles, ...missing, ...(results?.warnings ?? []), ...(runs?.warnings ?? [])];
  for (const draw of [drawStatus, drawResults, drawTimeline, drawUsage, drawTrouble]) draw();
  if (opened) {
    byID("runs").focus({ preventScroll: true });
    byID("runs").parentNode.scrollIntoView(); // with the filters
  }
});

// What the reader does.

function drawChoices() {
  for (const button of byID("periods").children) button.ariaPressed = String(button.value === period());
  byID("failed").checked = chosen("failed") !== "";
  byID("picked").hidden = true;
  drawStatus();
  refreshPast();
}

function choose(name, value) {
  history.replaceState(null, "", choosing(name, value));
  drawChoices();
}

byID("periods").addEventListener("click", ({ target }) => target.value && choose("period", target.value));
byID("user").addEventListener("change", ({ target }) => choose("user", target.value));
byID("failed").addEventListener("change", ({ target }) => choose("failed", target.checked ? "1" : ""));
byID("find").addEventListener("input", drawStatus);
addEventListener("hashchange", drawChoices);

addEventListener("click", ({ target }) => {
  if (!target.matches(".more")) return;
  ROWS[target.value] *= 5;
  drawChoices();
});

// Neither a phone nor a keyboard has tooltips.
function pick({ target }) {
  const bar = target.closest(".span");
  byID("picked").hidden = !bar;
  show("picked", bar?.title);
  if (!bar) return;
  byID("timeline").querySelector('[tabindex="0"]').tabIndex = -1;
  [bar.tabIndex, currentBar] = [0, bar.dataset.key];
}
byID("timeline").addEventListener("click", pick);
byID("timeline").addEventListener("focusin", pick);

byID("timeline").addEventListener("keydown", (event) => {
  const bar = event.target, rows = [...byID("timeline").querySelectorAll(".lanes")].filter((row) => row.firstChild);
  const distance = (other) => Math.abs(other.offsetLeft - bar.offsetLeft);
  const across = (step) => [...(rows[rows.indexOf(bar.parentNode) + step]?.children ?? [])].sort((a, b) => distance(a) - distance(b))[0];
  const moves = {
    ArrowLeft: bar.previousSibling, ArrowRight: bar.nextSibling, ArrowUp: across(-1), ArrowDown: across(1),
    Home: bar.parentNode.firstChild, End: bar.parentNode.lastChild,
  };
  if (!(event.key in moves) || event.altKey) return;
  event.preventDefault();
  moves[event.key]?.focus();
});

addEventListener("resize", drawTimeline);
document.addEventListener("visibilitychange", () => document.hidden || refreshStatus());
drawChoices();
refreshStatus();
