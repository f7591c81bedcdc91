// Building blocks. Names and commands come from other users. They reach the page only as
// text nodes, and the server's content security policy refuses markup from strings.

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
  const shown = shorten ? [...all.slice(0, 44), "…", ...all.slice(-44)] : all;
  return Object.assign(el("code", shown.join("")), { title: plain(text) });
}

// Users get colours as they appear, the most distinct ones first, and the browser remembers.
const USER_COLORS = 8;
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
    const speaksForItself = kind === "wide" || kind === "result" || (title === "User" && kind !== "param");
    if (!speaksForItself) node.dataset.label = title;
    return node;
  };
  const line = (row) => keyed(row.id ? label(row) : row.key ?? row.user, el("tr", columns.map((c) => cell(c, row))));
  return el("table",
    el("thead", el("tr", columns.map(([title, kind]) => el("th." + kind, title)))),
    el("tbody", rows.map(line)));
}

// more says that a table is cut, and leads to the rest.
function more(name, shown, all) {
  const button = Object.assign(el("button.more", all > 5 * shown ? "Show more" : "Show all"), { value: name });
  return all > shown && keyed("more", el("p.empty", `${shown} of ${all} are shown. `, button));
}
