// The timeline: who held each GPU, and to the right of now what is expected.

let currentBar = "", timelineDrawn = [];

function drawTimeline() {
  if (!report) return;
  const start = toMinute(now()), end = start + AHEAD_HOURS[ahead()] * HOUR_MS;
  const plans = forecast(start).filter(({ from }) => from < end), names = report.gpus.map(gpuRow);
  const spans = (past?.timeline ?? []).map((span) => ({
    ...span, row: rowOf(null, span.device), from: Date.parse(span.from), to: Date.parse(span.to),
  }));
  byID("when").hidden = !names.length && !spans.length;
  byID("back").hidden = Boolean(report.hosts);
  const steps = freeSteps(plans, start, end);
  drawFree(steps, start);
  // It may have thousands of bars, so it is not drawn anew with each status.
  const drawn = [past, JSON.stringify([plans, names, end, byID("timeline").clientWidth])];
  if (drawn.every((part, i) => part === timelineDrawn[i])) return;
  timelineDrawn = drawn;

  const { before, after } = scales(start, end);
  const rows = [...new Set([...names, ...spans.map(({ row }) => row)])].flatMap((name) => {
    const [was, will] = [spans, plans].map((all) => stack(all.filter(({ row }) => row === name)));
    const lanes = el(".lanes", was.map((span) => pastBar(span, before)), will.map((plan) => futureBar(plan, after)));
    lanes.style.setProperty("--lanes", [...was, ...will].reduce((most, { of }) => Math.max(most, of), 1));
    return [el("span", plain(name)), lanes];
  });
  const free = [el("b", "Free"), el(".steps", steps.map((step) => freeBar(step, after, names.length)))];
  const chart = el(".chart", free, rows, el("span"), axis(before, after));
  chart.style.setProperty("--now", percent(after.left));
  // It is one stop for Tab, and the arrow keys move within it.
  const bars = [...chart.querySelectorAll(".span")], hadFocus = byID("timeline").contains(document.activeElement);
  (bars.find((bar) => bar.dataset.key === currentBar) ?? bars[0])?.setAttribute("tabindex", "0");
  show("timeline", chart);
  if (hadFocus) byID("timeline").querySelector('[tabindex="0"]')?.focus({ preventScroll: true });
}

// scales divides the width between the past and the future, so that neither is too narrow to read.
function scales(start, end) {
  const scale = (from, to, left, right) => ({
    from, to, left, right, at: (time) => left + (right - left) * Math.min((time - from) / (to - from), 1),
  });
  if (!past?.timeline) return { before: null, after: scale(start, end, 0, 1) };
  const from = Date.parse(past.usage.from), to = Date.parse(past.usage.to);
  const share = Math.min(Math.max((to - from) / (to - from + end - start), 0.25), 0.75);
  return { before: scale(from, to, 0, share), after: scale(start, end, share, 1) };
}

// stack gives each of the stretches that overlap a lane. The others take the full height.
function stack(stretches) {
  const HANDOVER_MS = 1000; // the next job may start before the last one is recorded
  const groups = [];
  for (const stretch of stretches) {
    const free = (end) => end <= stretch.from + HANDOVER_MS;
    if (groups.at(-1)?.ends.every(free) ?? true) groups.push({ ends: [], members: [] });
    const { ends, members } = groups.at(-1);
    const lane = ends.some(free) ? ends.findIndex(free) : ends.length;
    ends[lane] = stretch.to;
    members.push({ ...stretch, lane });
  }
  return groups.flatMap(({ ends, members }) => members.map((member) => ({ ...member, of: ends.length })));
}

function place(node, { from, to, lane = 0, of = 1 }, scale) {
  const width = percent(scale.at(to) - scale.at(from));
  // One that is too narrow to be seen grows away from now.
  const side = scale.right < 1 ? { right: percent(1 - scale.at(to)) } : { left: percent(scale.at(from)) };
  Object.assign(node.style, { ...side, width, top: percent(lane / of), height: percent(1 / of) });
  return node;
}

function bar(kind, name, user, what, tooltip) {
  const words = el("span.cut", el("b", plain(user)), el(user ? "span.what" : "span", " ", plain(what)));
  const node = Object.assign(el("button.span." + kind, words), { title: plain(tooltip), tabIndex: -1 });
  return keyed(name, user ? tint(node, user) : node);
}

function pastBar(span, scale) {
  const joined = span.jobs > 1;
  // Brief jobs with gaps between them fill only as much of the bar's height as they did of its time.
  const held = joined ? span.held_seconds * 1000 / (span.to - span.from) : 1;
  const others = joined ? ` and ${span.jobs - 1} more, ${duration(span.held_seconds)} in all` : "";
  const tooltip = `${span.row}, ${span.user}, ${clock(span.from)} to ${span.live ? "now" : clock(span.to)}. ` +
    `Job ${span.job}${others}: ${span.title}`;
  const what = joined ? plural(span.jobs, "job") : span.title;
  const node = bar(held < 0.8 ? "was.sparse" : "was", `${span.row} ${span.job}`, span.user, what, tooltip);
  node.style.setProperty("--held", percent(held));
  return place(node, span, scale);
}

function futureBar(plan, scale) {
  const { kind, row, user, job, what, flags = [] } = plan, endless = plan.to === Infinity;
  const from = plan.from === scale.from ? "now" : soon(plan.from);
  const guess = () => (endless ? "with no end known" : "to about " + soon(plan.to));
  const until = () => (endless ? "no end known" : "to " + soon(plan.to, weekday(plan.to)));
  const booking = () => `${user}, ${from} to ${soon(plan.to)}. Booking ${job}`;
  const [words, tooltip] = {
    held: () => [until(), `${user}, now ${guess()}. Job ${job}: ${what}`],
    queued: () => [what, `${user}, from about ${from} ${guess()}. Job ${job}, which waits: ${what}`],
    booked: () => ["booked " + what, [booking(), what, ...flags].filter(Boolean).join(": ")],
    broken: () => ["cannot be kept", [booking() + " cannot be kept", ...flags].join(": ")],
    closed: () => [what, `from ${from}: ${what}`],
  }[kind]();
  const name = `${row} ${kind} ${job} ${kind === "held" ? "" : plan.from}`;
  return place(bar(kind + (endless ? ".endless" : ""), name, user, words, `${row}, ${tooltip}`), plan, scale);
}

function freeBar(step, scale, total) {
  const node = el(".step", el("span", String(step.free)));
  node.title = `${step.free} free from ${soon(step.from)}`;
  node.style.setProperty("--free", percent(step.free / total));
  return place(node, step, scale);
}

// drawFree says in words what the top row of the timeline shows.
function drawFree(steps, start) {
  const shown = 12, waiting = unforeseen();
  const item = ({ from, free }) =>
    el("li" + (free ? ".some" : ""), el("b", `${free} free`), from === start ? " now" : " from " + soon(from));
  const broken = report.jobs.filter((job) => job.cannot_be_kept);
  show("free",
    el("ul", steps.slice(0, shown).map(item), steps.length > shown && el("li", "…")),
    broken.slice(0, 3).map((job) => el("p.failure", plain(`Booking ${label(job)} of ${job.user} cannot be kept.`))),
    broken.length > 3 && el("p.failure", `Nor can ${broken.length - 3} more.`),
    el("p.quiet.small", "Ends are guesses, from time limits and earlier runs.",
      waiting > 0 && ` ${plural(waiting, "job")} in the queue may take more GPUs than is shown.`));
}

function axis(before, after) {
  const room = 62 / Math.max(byID("timeline").clientWidth - 80, 100); // for one label, as a part of the width
  const present = el("span.tick.now" + (before ? "" : ".first"), "now");
  present.style.left = percent(after.left);
  return el(".axis", before ? ticks(before, room) : [], present, ticks(after, room));
}

function ticks({ from, to, left, right, at }, room) {
  const hours = [1 / 6, 0.5, 1, 2, 3, 6, 12, 24, 48, 168, 336].find((step) => at(from + step * HOUR_MS) - left >= room);
  const margin = (edge) => (edge === 0 || edge === 1 ? 0.4 : 0.75) * room, all = [];
  let named = dayNumber(now()); // the last day that the reader has been told of
  // Steps are added to the wall time, so that they stay on the hour when the clocks change.
  for (let wall = dayNumber(from) * DAY_MS; fromWall(wall) < to; wall += Math.round((hours ?? 720) * HOUR_MS)) {
    const time = fromWall(wall), midnight = wall % DAY_MS === 0;
    if (time <= from) continue;
    let words = "";
    if (at(time) >= left + margin(left) && at(time) <= right - margin(right)) {
      words = midnight ? dayName(time) : (dayNumber(time) === named ? "" : weekday(time) + " ") + timeOfDay(time);
      named = dayNumber(time);
    }
    const tick = el("span.tick" + (midnight ? ".day" : ""), words);
    tick.style.left = percent(at(time));
    all.push(tick);
  }
  return all;
}

function dayName(time) {
  const near = Math.abs(time - now()) < 6 * DAY_MS;
  return near ? `${weekday(time)} ${new Date(toWall(time)).getUTCDate()}` : day(time);
}
