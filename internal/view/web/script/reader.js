// What the reader does.

function drawChoices() {
  for (const button of byID("periods").children) button.ariaPressed = String(button.value === period());
  [byID("back-to").value, byID("ahead").value] = [period(), ahead()];
  byID("failed").checked = chosen("failed") !== "";
  byID("picked").hidden = true;
  drawStatus();
  if (chosen("sweep") && !byID("runs").open) byID("runs").showModal();
  refreshPast();
}

function choose(name, value) {
  history.replaceState(null, "", choosing(name, value));
  drawChoices();
}

byID("periods").addEventListener("click", ({ target }) => target.value && choose("period", target.value));
byID("back-to").addEventListener("change", ({ target }) => choose("period", target.value));
byID("ahead").addEventListener("change", ({ target }) => choose("ahead", target.value));
byID("user").addEventListener("change", ({ target }) => choose("user", target.value));
byID("failed").addEventListener("change", ({ target }) => choose("failed", target.checked ? "1" : ""));
byID("find").addEventListener("input", drawStatus);
addEventListener("hashchange", drawChoices);

addEventListener("click", ({ target }) => {
  if (!target.matches(".more")) return;
  ROWS[target.value] *= 5;
  drawChoices();
});

// The whole row of a sweep opens it, unless the click was to select some text.
addEventListener("click", ({ target }) => {
  const link = target.closest("tr")?.querySelector("[data-sweep]");
  if (!link || (target !== link && !getSelection().isCollapsed)) return;
  link.focus({ preventScroll: true }); // to which closing it returns
  if (target !== link) link.click();
});

byID("runs").addEventListener("click", ({ target }) => {
  const onBackdrop = target === byID("runs") && getSelection().isCollapsed;
  if (onBackdrop || target.matches(".close")) byID("runs").close();
});
byID("runs").addEventListener("close", () => byID("runs").open || choose("sweep", ""));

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
  const barsOf = (step) => [...(rows[rows.indexOf(bar.parentNode) + step]?.children ?? [])];
  const across = (step) => barsOf(step).sort((a, b) => distance(a) - distance(b))[0];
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
