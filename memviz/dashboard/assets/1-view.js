// The view: what this tab looks at. The URL mirrors it, and each panel is asked again when its part changes.
// Dash loads these scripts in order of name, and calls the functions that they put in `memviz`.

window.dash_clientside ??= {};
const memviz = (window.dash_clientside.memviz = {});
const setProps = (id, props) => window.dash_clientside.set_props(id, props);

const ZOOM = ["from", "to", "low", "high"];
const SELECTION = [...ZOOM, "at", "block", "finding", "site"];
// When the key changes, these no longer mean anything.
const VOIDS = {
  trace: [...SELECTION, "device", "x", "predicted", "replay", "model", "thorough"],
  device: [...SELECTION, "replay"],
  predicted: SELECTION,
  x: ["from", "to"],
};
const RECORDED_ONLY = ["whatif", "compare", "ranks"];
const HISTORIC = ["view", "trace", "predicted"]; // the back button undoes changes of these

let setup = null;
let view = {};
const surroundings = { revision: 0 }; // what panels depend on besides the view: it stays out of the URL
const asked = {};

const parameters = () => ({ ...setup.defaults, ...view, ...surroundings });

function readUrl() {
  view = Object.fromEntries(new URLSearchParams(location.search));
  if (!setup.tabs.includes(view.view)) delete view.view;
}

function writeUrl(historic) {
  const url = `${location.pathname}?${new URLSearchParams(view)}`.replace(/\?$/, "");
  try {
    history[historic ? "pushState" : "replaceState"](null, "", url);
  } catch {
    // Some browsers refuse to rewrite the URL at the rate of a held key. The next change catches up.
  }
}

memviz.go = function (change) {
  if (!change) return;
  if (RECORDED_ONLY.includes(change.view)) change = { predicted: null, ...change };
  if (change.trace && parameters().view === "ranks") change = { view: "overview", ...change };
  const changed = Object.keys(change).filter((key) => String(change[key] ?? "") !== (view[key] ?? ""));
  for (const key of changed.flatMap((key) => VOIDS[key] ?? [])) delete view[key];
  for (const [key, value] of Object.entries(change)) {
    if (value === null || value === "") delete view[key];
    else view[key] = String(value);
  }
  if (changed.includes("trace")) surroundings.revision = 0;
  if (changed.some((key) => ["block", "site"].includes(key) && view[key])) document.getElementById("side").scrollTo(0, 0);
  writeUrl(changed.some((key) => HISTORIC.includes(key)));
  render();
};

function isBuilt(tab) {
  if (setup.later[tab]) setProps(`${tab}-tab`, { children: setup.later[tab] });
  delete setup.later[tab];
  return document.getElementById(`${tab}-tab`)?.childElementCount !== 0;
}

function render() {
  const now = parameters();
  document.body.dataset.view = now.view;
  document.body.classList.toggle("zoomed", ZOOM.some((key) => key in view));
  for (const part of document.querySelectorAll("[data-tabs]")) {
    part.toggleAttribute("data-shown", part.dataset.tabs.split(" ").includes(now.view));
  }
  if (!isBuilt(now.view)) return void setTimeout(render, 20);
  for (const button of document.querySelectorAll("[data-choice]")) {
    const key = button.dataset.choice;
    button.setAttribute("aria-pressed", JSON.parse(button.dataset.go)[key] === now[key]);
  }
  for (const plot of document.querySelectorAll("[data-chart]")) {
    if (!plot.clientWidth) continue;
    surroundings[`${plot.dataset.chart}_width`] = plot.clientWidth;
    surroundings[`${plot.dataset.chart}_height`] = plot.clientHeight;
  }
  askPanels(parameters());
}

function askPanels(now) {
  for (const [name, { tabs, keys }] of Object.entries(setup.panels)) {
    const data = Object.fromEntries(keys.filter((key) => key in now).map((key) => [key, now[key]]));
    if (tabs.includes(now.view) && JSON.stringify(data) !== asked[name]) {
      asked[name] = JSON.stringify(data);
      setProps(`ask-${name}`, { data });
    }
  }
}

async function followTrace() {
  const trace = view.trace ?? "";
  try {
    if (!document.hidden) {
      const answer = await fetch(`revision?${new URLSearchParams({ trace })}`);
      const { revision } = await answer.json();
      // A page that is still drawing skips a revision, or a long trace would never be drawn at all.
      const drawing = document.querySelector("main [data-dash-is-loading=true]");
      if (trace === (view.trace ?? "") && !drawing) surroundings.revision = revision;
      document.body.classList.remove("offline");
      render();
    }
  } catch {
    document.body.classList.add("offline");
    for (const name in asked) delete asked[name]; // their answers may have been lost
  }
  setTimeout(followTrace, document.body.classList.contains("offline") ? 5000 : 1000);
}

memviz.start = function (given) {
  if (!document.getElementById("app")) return void setTimeout(memviz.start, 20, given);
  setup = structuredClone(given);
  readUrl();
  setTimeout(render);
  let resizeTimer;
  const resized = new ResizeObserver(() => {
    clearTimeout(resizeTimer);
    resizeTimer = setTimeout(render, 80);
  });
  document.querySelectorAll("[data-chart]").forEach((plot) => resized.observe(plot));
  addEventListener("popstate", () => (readUrl(), render()));
  setTimeout(followTrace, 1000);
};
