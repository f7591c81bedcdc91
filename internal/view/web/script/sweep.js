// The chosen sweep. It opens over the page, which so keeps its place.

function drawRuns() {
  const wanted = chosen("sweep"), dialog = byID("runs");
  if (!wanted || runs?.of !== wanted) {
    if (!wanted && dialog.open) dialog.close();
    return show("runs", wanted !== "" && aboutSweep(wanted, null, el("p.quiet", "Reading its runs…")));
  }
  const live = report.jobs.filter((job) => key(job) === wanted), sweep = live.find((job) => job.sweep) ?? runs.sweep;
  const underWay = live.filter((job) => job.run && !runs.jobs.some(({ run }) => run === job.run));
  const rank = (job) => (hasFailed(job) ? 0 : job.ended ? 2 : 1);
  const rows = [...runs.jobs, ...underWay].sort((a, b) => rank(a) - rank(b) || a.run - b.run);
  const { varying, constant } = sortValues(rows);
  show("runs",
    aboutSweep(wanted, sweep, constant.length > 0 && el("p.quiet.small", plain("In every run: " + constant.join(" ")))),
    runs.failures.length > 0 && failureGroups(sweep ?? rows[0]),
    rows.length > 0 && el(".scrolls", table(runColumns(rows, varying), rows)),
    !rows.length && el("p.empty", sweep ? "None of its runs has started." : "No such sweep is known."),
    more("runs", runs.jobs.length, runs.matched),
    runs.unstarted > 0 && el("p.empty", `${plural(runs.unstarted, "more run")} never started.`));
}

function aboutSweep(wanted, sweep, note) {
  const close = keyed("close", el("button.close", "Close"));
  const tally = { tallies: { [wanted]: { ...runs?.tallies[wanted], causes: null } } }; // the causes follow in full
  const facts = sweep && [code(title(sweep)), el("", sweep.sweep ? progress(sweep) : outcome(sweep, tally))];
  return [
    el(".row", el("h3", "Sweep " + plain(wanted)), el(".grow", sweep && userName(sweep.user)), close),
    Boolean(facts || note) && el(".about", facts, note),
  ];
}

function failureGroups(sweep) {
  const shown = 8, rest = runs.failures.length - shown;
  const group = ({ id, cause, runs: numbers, shared }) => el("li",
    el("b.failure", plain(`${plural(numbers.length, "run")}: ${cause}`)), " ",
    shared.length > 0 && el("span", plain(`(${numbers.length > 1 ? "all " : ""}${shared.join(" ")}) `)),
    command(`gpurun --logs ${id}.${numbers[0]}`));
  const others = rest > 0 && el("li", "and " + plural(rest, "other cause"));
  return el(".about",
    el("ul.groups", runs.failures.slice(0, shown).map(group), others),
    el("p.quiet", whereToLook(sweep)));
}

const valueOf = (job, name) => (Object.hasOwn(job.params ?? {}, name) ? job.params[name] : null);

// sortValues tells the --each names that vary from those that do not. The server knows of the runs that are not shown.
function sortValues(rows) {
  const described = rows.filter((job) => Object.keys(job.params ?? {}).length);
  const names = [...new Set(described.flatMap((job) => Object.keys(job.params)))];
  const varies = (name) => described.length < 2 || runs.varying.includes(name) ||
    described.some((job) => valueOf(job, name) !== valueOf(described[0], name));
  return {
    varying: names.filter(varies),
    constant: names.filter((name) => !varies(name)).map((name) => `${name}=${valueOf(described[0], name)}`),
  };
}

function runColumns(rows, names) {
  const hasDetails = (job) => job.ended && job.state !== "succeeded";
  return [
    ["Run", "narrow", (job) => `${job.id}.${job.run}`],
    ["Result", "result", stateBadge],
    rows.some(hasDetails) && ["Details", "wide", (job) => job.ended && outcome(job, runs)],
    ["Ran", "narrow", (job) => (job.ended ? duration(job.ran_seconds) : age(job.started))],
    rows.some((job) => job.peak_memory_mib) && ["Peak", "narrow", (job) => orDash(job.peak_memory_mib, size)],
    ...names.map((name) => [plain(name), "param", (job) => plain(valueOf(job, name))]),
    !names.length && commandColumn,
  ].filter(Boolean);
}
