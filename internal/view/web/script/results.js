// The jobs that have ended, and why those that failed did.

const hasFailed = (job) => ["failed", "timed_out", "lost"].includes(job.state);
const command = (text) => el("code.command", text);

// causes gives the commonest causes among a sweep's failures.
function causes(tally) {
  const all = Object.entries(tally?.causes ?? {}).sort((a, b) => b[1] - a[1]), shown = 3;
  const words = all.slice(0, shown).map(([cause, count]) => `${count} × ${cause}`);
  return all.length > 0 && el(".small", plain([...words, ...(all.length > shown ? ["and more"] : [])].join(", ")));
}

// briefReason leaves out why a job that gave up had to wait, and who was in its way.
const briefReason = (job) => /^job \S+ (gave up waiting.*?) \(/.exec(job.reason)?.[1] ?? job.reason;

function outcome(job, answer) {
  const cause = job.state === "failed" && !job.runs && job.cause;
  const reason = job.reason && job.reason !== cause && el(".quiet.small", plain(briefReason(job)));
  if (job.runs) {
    const tally = answer.tallies[key(job)], { succeeded = 0, failed, cancelled } = tally ?? {};
    return [`${succeeded} of ${job.runs} succeeded`, ...counts({ failed, cancelled }), causes(tally), reason];
  }
  return job.state === "succeeded" ? "" : [cause && el("", plain(cause)), reason];
}

function drawResults() {
  const users = new Set([...(results?.users ?? []), chosen("user")].filter(Boolean));
  show("user", ["", ...users].map((user) => Object.assign(el("option", plain(user) || "Everybody"), { value: user })));
  byID("user").value = chosen("user");
  if (!results) return show("results", el("p.empty", "The history cannot be read."));
  if (!results.matched) {
    const whose = chosen("user") && " of " + plain(chosen("user"));
    const verb = chosen("failed") ? "failed" : "ended";
    return show("results", el("p.empty", `No job${whose} has ${verb} in this period.`));
  }
  const failed = results.jobs.find(hasFailed);
  show("results", table([
    jobColumn(), userColumn,
    ["Result", "result", stateBadge],
    ["Ended", "medium", (job) => clock(job.ended)],
    ["Ran", "narrow", timeRan],
    ["Details", "wide", (job) => outcome(job, results)],
    commandColumn,
  ], results.jobs), more("results", results.jobs.length, results.matched),
  failed && el("p.empty", whereToLook(failed)));
}

function whereToLook(job) {
  const words = `Output is private. ${job.user} can see the errors${job.host ? " on " + job.host : ""} with `;
  return [plain(words), command(`gpurun --history ${job.id}`)];
}

// A sweep's own running time is counted in its runs, so it gets the time from its start to its end.
function timeRan(job) {
  if (!job.runs) return duration(job.ran_seconds);
  return orDash(job.started, () => duration((Date.parse(job.ended) - Date.parse(job.started)) / 1000));
}
