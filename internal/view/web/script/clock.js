// The page has one clock, the machine's, since that is what gpurun's own words and --at go by.

const MINUTE_MS = 60e3, HOUR_MS = 3600e3, DAY_MS = 24 * HOUR_MS;
const ZONES = JSON.parse(document.body.dataset.zones); // the machine's offsets from UTC, the earliest first

let clockOffsetMs = 0; // of the browser's clock from the server's
const now = () => Date.now() + clockOffsetMs;

const zoneAt = (ms) => ZONES.findLast((zone) => zone.from <= ms) ?? ZONES[0];

// A wall time is one that, read as UTC, shows what the machine's clock does.
const toWall = (ms) => ms + zoneAt(ms).offset_ms;
const fromWall = (wall) => wall - zoneAt(wall - zoneAt(wall).offset_ms).offset_ms;

function offsetName(offsetMs) {
  const minutes = Math.abs(offsetMs) / MINUTE_MS, rest = minutes % 60 ? ":" + minutes % 60 : "";
  return minutes ? `UTC${offsetMs < 0 ? "−" : "+"}${Math.floor(minutes / 60)}${rest}` : "UTC";
}

function zoneName() {
  const { name, offset_ms: offsetMs } = zoneAt(now()), offset = offsetName(offsetMs);
  return /^[A-Za-z]+$/.test(name) && name !== offset ? `${name} (${offset})` : offset;
}

function formatter(options) {
  const { format } = new Intl.DateTimeFormat([], { ...options, timeZone: "UTC" });
  return (ms) => format(toWall(ms));
}

const timeOfDay = formatter({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const weekday = formatter({ weekday: "short" });
const day = formatter({ month: "short", day: "numeric" });
const dayAndYear = formatter({ year: "numeric", month: "short", day: "numeric" });

const dayNumber = (ms) => Math.floor(toWall(ms) / DAY_MS);
const year = (ms) => new Date(toWall(ms)).getUTCFullYear();

function clock(time) {
  const ms = new Date(time).getTime();
  if (dayNumber(ms) === dayNumber(now())) return timeOfDay(ms);
  return `${year(ms) === year(now()) ? day(ms) : dayAndYear(ms)} ${timeOfDay(ms)}`;
}

// soon is clock for the days to come, which people know by their names.
function soon(ms, tomorrow = "tomorrow") {
  const days = dayNumber(ms) - dayNumber(now());
  return days > 0 && days < 7 ? `${days === 1 ? tomorrow : weekday(ms)} ${timeOfDay(ms)}` : clock(ms);
}

// foreignZone names the zone in which another machine has written a time, unless that is the page's own.
function foreignZone(time) {
  const [, sign, hours = 0, minutes = 0] = /([+-])(\d\d):(\d\d)$/.exec(time) ?? [];
  const offsetMs = (sign === "-" ? -1 : 1) * (hours * HOUR_MS + minutes * MINUTE_MS);
  return time && offsetMs !== zoneAt(Date.parse(time)).offset_ms ? offsetName(offsetMs) : "";
}
