// What the page knows, and what its reader has chosen.

const ROWS = { queue: 20, results: 10, runs: 50, calendar: 10 }; // at first
const PERIODS = ["1h", "6h", "24h", "7d", "30d"];
const AHEAD_HOURS = { "6h": 6, "24h": 24, "3d": 72, "7d": 168, "30d": 720 };

let report = null; // with --hosts, all machines' GPUs and jobs, each with its host
let past = null, results = null, runs = null;

// The choices are in the address, so that they outlive a reload and can be sent.
const choices = () => new URLSearchParams(location.hash.slice(1));
const chosen = (name) => choices().get(name) ?? "";
const period = () => (PERIODS.includes(chosen("period")) ? chosen("period") : "24h");
const ahead = () => (Object.hasOwn(AHEAD_HOURS, chosen("ahead")) ? chosen("ahead") : "3d");

function choosing(name, value) {
  const all = choices();
  if (value) all.set(name, value);
  else all.delete(name);
  return "#" + all;
}
