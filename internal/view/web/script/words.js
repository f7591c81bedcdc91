// Words and cells that several parts of the page use.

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

function stateBadge({ state }) {
  const tone = { succeeded: "fine", failed: "bad", timed_out: "bad", lost: "bad" }[state];
  return el("span.badge." + (typeof tone === "string" ? tone : ""), plain(state.replace("_", " ")));
}

function jobCell(job) {
  if (!job.sweep && !job.runs && !job.run) return label(job);
  const link = Object.assign(el("a", label(job)), { href: choosing("sweep", key(job)), title: "The sweep's runs" });
  link.dataset.sweep = key(job);
  return link;
}

// presentReason leaves out what a GPU's reason says of bookings and drains to come, which the timeline shows.
const presentReason = (gpu) => (gpu.reason ?? "").replace(/(^|; )(booked by|to be drained by) .*/s, "");

const needs = (job) => (promise(job) ? `${job.num} × ${promise(job)}` : plural(job.num, "GPU"));
const isBooking = (job) => job.state === "waiting" && Boolean(job.reserved_from);
const holdsItsOwn = (job) => job.state !== "waiting" && !job.sweep && !job.parent && !job.slurm;

const jobColumn = () => ["Job", report.hosts ? "medium" : "narrow", jobCell];
const userColumn = ["User", "medium", (job) => userName(job.user)];
const commandColumn = ["Command", "wide", (job) => code(title(job))];
