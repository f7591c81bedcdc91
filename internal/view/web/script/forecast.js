// What the status says of the time to come, GPU by GPU.
//
// A plan is a stretch of time in which a GPU is not free. Its times are whole minutes, and it
// goes on to Infinity if no end is known. Its kind is held, queued, booked, broken or closed.

const rowOf = (host, name) => (host ? `${host} ${name}` : "GPU " + name);
const gpuRow = (gpu) => rowOf(gpu.host, device(gpu));
const toMinute = (ms) => Math.floor(ms / MINUTE_MS) * MINUTE_MS;

function forecast(start) {
  const plans = [];
  const add = (kind, about, devices, from, to) => {
    const begins = from ? Math.max(toMinute(Date.parse(from)), start) : start;
    const ends = to ? Math.max(toMinute(Date.parse(to)), begins + MINUTE_MS) : Infinity;
    const rows = [...new Set(devices)].map((name) => rowOf(about.host, name));
    plans.push(...rows.map((row) => ({ ...about, kind, row, from: begins, to: ends })));
  };
  const about = (job, what = title(job)) => ({ host: job.host, user: job.user, job: label(job), what });
  for (const job of report.jobs) {
    const expected = job.expected_devices ?? [];
    if (job.reserved_until) {
      const kind = job.cannot_be_kept ? "broken" : "booked", booking = { ...about(job, job.name), flags: job.flags };
      add(kind, booking, [...job.devices, ...expected], job.reserved_from, job.reserved_until);
    } else if (holdsItsOwn(job)) {
      add("held", about(job), job.devices, null, job.expected_end);
    } else if (isPlaced(job) && !job.sweep) {
      add("queued", about(job), expected, job.expected_start, job.expected_end);
    }
  }
  const closed = new Set(report.gpus.filter((gpu) => gpu.out_of_service).map(gpuRow));
  for (const { host, user, reason, devices, from } of report.drains ?? []) {
    const open = devices.filter((name) => !closed.has(rowOf(host, name)));
    add("closed", { host, what: `drained by ${user}` + (reason ? ": " + reason : "") }, open, from);
  }
  for (const gpu of report.gpus) {
    const explained = plans.some((plan) => plan.row === gpuRow(gpu) && plan.from === start);
    if (gpu.out_of_service || (gpu.state !== "free" && !explained)) {
      add("closed", { host: gpu.host, what: whyClosed(gpu) }, [device(gpu)]);
    }
  }
  for (const sweep of report.jobs.filter((job) => job.sweep?.waiting && !job.parent)) {
    const others = [...plans];
    add("queued", about(sweep), devicesOfSweep(sweep), isPlaced(sweep) && sweep.expected_start, sweep.expected_end);
    plans.push(...plans.splice(others.length).flatMap((plan) => between(plan, others)));
  }
  return plans.sort((a, b) => a.from - b.from);
}

const isPlaced = (job) => Boolean(job.expected_start && job.expected_devices?.length) && !job.parent;

function whyClosed(gpu) {
  const users = [...new Set(gpu.processes.map((process) => process.user).filter(Boolean))].join(", ");
  if (gpu.state === "outside") return "in use outside gpurun" + (users && " by " + users);
  return (gpu.state === "bad" ? "bad: " : "") + (presentReason(gpu) || gpu.state);
}

// devicesOfSweep takes a sweep's further runs to follow those that are under way.
function devicesOfSweep(sweep) {
  const inUse = report.jobs.filter((job) => job.run && key(job) === key(sweep)).flatMap((job) => job.devices);
  return [...new Set([...(sweep.expected_devices ?? []), ...inUse])].slice(0, sweep.sweep.waiting * sweep.num);
}

// between gives the parts of a plan that the others leave room for.
function between(plan, others) {
  return others.filter(({ row }) => row === plan.row).reduce((parts, other) => parts.flatMap((part) => [
    { ...part, to: Math.min(part.to, other.from) },
    { ...part, from: Math.max(part.from, other.to) },
  ]).filter(({ from, to }) => from < to), [plan]);
}

// freeSteps gives the number of free GPUs from each moment at which it changes.
function freeSteps(plans, start, end) {
  const rows = new Set(report.gpus.map(gpuRow)), steps = [];
  const moments = new Set([start, ...plans.flatMap(({ from, to }) => [from, to])].filter((moment) => moment < end));
  for (const moment of [...moments].sort((a, b) => a - b)) {
    const taken = plans.filter(({ row, from, to }) => from <= moment && moment < to && rows.has(row));
    const free = rows.size - new Set(taken.map(({ row }) => row)).size;
    if (free !== steps.at(-1)?.free) steps.push({ from: moment, free });
  }
  return steps.map((step, i) => ({ ...step, to: steps[i + 1]?.from ?? end }));
}

// unforeseen counts the waiting jobs that may take more GPUs than the plans show.
function unforeseen() {
  const wantsGPUs = (job) => job.state === "waiting" && job.num > 0 && !isBooking(job) && !job.slurm && !job.parent;
  return report.jobs.filter((job) => wantsGPUs(job) && (job.sweep || !isPlaced(job))).length;
}
