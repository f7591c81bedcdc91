// Keeping up with the server.

const STATUS_EVERY_MS = 2000;
const HISTORY_EVERY_MS = 30000;
const LATE_MS = 3000;
const PATIENCE_MS = 20000;

let historyStamp = null; // changes with the history. Other machines' have none

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("gpurun --web does not answer. This page keeps trying.");
  });
  if (!response.ok) throw new Error(await response.text());
  // Ages go by the server's clock. Its header has only seconds, so small differences are left.
  const offset = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffsetMs = Math.abs(offset) > 5000 ? offset : 0;
  historyStamp = response.headers.get("History-Stamp") ?? historyStamp;
  return response.json();
}

// What is wrong, in a banner that stays in view.
let statusTrouble = null, updated = null;
const pastTroubles = {}; // by the question's name

function drawTrouble() {
  const lines = (texts) => [...new Set(texts)].filter(Boolean).map((text) => el("p.warning", plain(text.trim())));
  const warnings = report?.warnings ?? [], offline = statusTrouble != null;
  document.body.classList.toggle("stale", offline);
  show("pulse", offline ? "Offline" + (updated ? " since " + clock(updated) : "") : "Live");
  show("trouble", lines(offline
    ? [statusTrouble + (updated ? ` What you see is from ${clock(updated)}.` : "")]
    : Object.values(pastTroubles).flat().filter((text) => !warnings.includes(text))));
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

// follow keeps the answer to one question about the history up to date. That is dearer to read than
// the status, so it is asked again only once something has changed, and after resting for so many
// times as long as it took. question gives the route and the query, or nothing.
function follow(name, restFactor, question, take) {
  let lastAsked = "", lastNews = "", askedAt = 0, tookMs = 0;
  const path = () => (question() ? `api/${question()[0]}?${new URLSearchParams(question()[1])}` : "");
  return repeat(async () => {
    if (!report) return;
    const asked = path(), began = Date.now(), renewed = asked === lastAsked;
    const news = JSON.stringify([
      historyStamp ?? began, report.warnings, report.jobs.map((job) => [label(job), job.state, job.sweep]),
    ]);
    const rest = Math.min(restFactor * (report.hosts ? 4 : 1) * tookMs, 2 * HISTORY_EVERY_MS);
    if (renewed && began - askedAt < Math.max(rest, news === lastNews ? HISTORY_EVERY_MS : 0)) return;
    let trouble = null;
    byID(name).classList.toggle("asking", !renewed);
    const answer = asked ? await get(asked).catch((error) => void (trouble = error.message)) : null;
    if (asked !== path()) return;
    byID(name).classList.remove("asking");
    [lastAsked, lastNews, askedAt, tookMs] = [asked, trouble ? "" : news, began, Date.now() - began];
    const missing = (answer?.hosts ?? []).filter(({ error }) => error).map(({ host, error }) => `${host}: ${error}`);
    pastTroubles[name] = [trouble, ...missing, ...(answer?.warnings ?? [])];
    take(answer);
    drawStatus();
    drawTrouble();
  });
}

const resultsQuery = () => ({ user: chosen("user"), failed: chosen("failed"), since: period(), last: ROWS.results });

const followers = [
  follow("runs", 3, () => chosen("sweep") && ["results", { sweep: chosen("sweep"), last: ROWS.runs }], (answer) => {
    runs = answer && { ...answer, of: chosen("sweep") };
  }),
  follow("results", 3, () => ["results", resultsQuery()], (answer) => {
    results = answer;
    drawResults();
  }),
  follow("usage", 15, () => [report.hosts ? "usage" : "history", { since: period(), last: 1 }], (answer) => {
    past = answer;
    drawUsage();
  }),
];

function refreshPast() {
  for (const refresh of followers) refresh();
}
