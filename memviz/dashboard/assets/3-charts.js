// Zoom, clicks, tooltips and legends. The server knows what lies under the pointer, so it is asked.

function zoom(chart, change) {
  const range = (axis) => change?.[`${axis}.range`] ?? [0, 1].map((end) => change?.[`${axis}.range[${end}]`]);
  const unit = document.querySelector(`#${chart}-graph .js-plotly-plot`)?.layout?.meta?.unit;
  const [x, y] = [range("xaxis"), range("yaxis")];
  const zoomed = {};
  if (unit && x[0] !== undefined) {
    const [from, to] = x.map((place) => place * unit).sort((a, b) => a - b);
    Object.assign(zoomed, { from: Math.floor(from), to: Math.ceil(to) });
  }
  if (chart === "map" && y[0] !== undefined) {
    Object.assign(zoomed, { low: Math.floor(Math.min(...y)), high: Math.ceil(Math.max(...y)) });
  }
  if (!Object.keys(zoomed).length) return;
  delete asked.over_time; // plotly has moved the axes, so they are redrawn even if the view is as it was
  memviz.go(zoomed);
}

// Dash's `relayoutData` can miss a zoom that comes just after a chart is drawn, so plotly is heard directly.
const zoomListeners = {};
function listenForZoom(event) {
  const chart = event.target.closest?.("[data-chart]")?.dataset.chart;
  const graph = event.target.closest?.(".js-plotly-plot");
  if (!chart || !graph?.on) return;
  zoomListeners[chart] ??= (change) => zoom(chart, change);
  graph.removeListener("plotly_relayout", zoomListeners[chart]);
  graph.on("plotly_relayout", zoomListeners[chart]);
}
for (const gesture of ["pointerdown", "wheel"]) {
  document.addEventListener(gesture, listenForZoom, { capture: true, passive: true });
}

// Dash reports a click only if it differs from the last, so each is forgotten once heard.
function clickedTag(graph, click) {
  if (click) setProps(graph, { clickData: null });
  return click?.points[0].customdata;
}
memviz.pickBlock = (click) => {
  const block = clickedTag("pool-graph", click);
  if (block !== undefined) memviz.go({ block });
};
memviz.pickRank = (click) => memviz.go(JSON.parse(clickedTag("ranks-graph", click) ?? "null"));

memviz.drawLegend = function (figure) {
  const graph = window.dash_clientside.callback_context.triggered_id;
  const keys = (figure?.data ?? []).filter((trace) => trace.meta).map(({ meta }) => {
    const swatch = element("i", `swatch ${meta.shape}`);
    swatch.style.setProperty("--colour", meta.colour);
    const key = element("span", "key");
    key.append(swatch, element("span", "", meta.name));
    if (meta.meaning) key.dataset.tip = meta.meaning;
    return key;
  });
  document.getElementById(String(graph).replace("-graph", "-legend"))?.replaceChildren(...keys);
};

function pointed(event) {
  const chart = event.target.closest?.(".nsewdrag") && event.target.closest("[data-chart]")?.dataset.chart;
  if (!chart) return null;
  const plot = event.target.getBoundingClientRect();
  const down = chart === "map" ? (event.clientY - plot.top) / plot.height : null;
  return { ...parameters(), across: (event.clientX - plot.left) / plot.width, down };
}

function placeNear(tooltip, x, y) {
  const left = x + 16 + tooltip.offsetWidth > innerWidth ? x - 16 - tooltip.offsetWidth : x + 16;
  const top = Math.min(y + 14, innerHeight - tooltip.offsetHeight - 8);
  tooltip.style.translate = `${Math.max(left, 4)}px ${Math.max(top, 4)}px`;
}

const explanation = element("div", "tooltip");
let waiting = null;
let pointer = [0, 0];
const keepInSight = new ResizeObserver(([{ target }]) => placeNear(target, ...pointer));

document.addEventListener("pointermove", (event) => {
  const probe = document.getElementById("probe");
  if (!probe || !setup) return;
  pointer = [event.clientX, event.clientY];
  const tip = event.target.closest?.("[data-tip]")?.dataset.tip;
  explanation.textContent = tip ?? "";
  explanation.toggleAttribute("data-shown", Boolean(tip));
  if (tip) placeNear(document.body.appendChild(explanation), ...pointer);

  const point = event.buttons ? null : pointed(event);
  probe.toggleAttribute("data-shown", Boolean(point));
  if (!point) return;
  keepInSight.observe(probe);
  placeNear(probe, ...pointer);
  if (!waiting) {
    setTimeout(() => {
      setProps("ask-hover", { data: waiting });
      waiting = null;
    }, 60);
  }
  waiting = point;
});

function hideTooltips() {
  document.querySelectorAll(".tooltip").forEach((tooltip) => tooltip.removeAttribute("data-shown"));
}
document.documentElement.addEventListener("pointerleave", hideTooltips);

// plotly covers the page while a button is down, and hears clicks only on points, so they are found here.
let pressed = null;
let lastClick = -Infinity;
document.addEventListener("pointerdown", (event) => {
  pressed = event.button === 0 && setup ? { point: pointed(event), x: event.clientX, y: event.clientY } : null;
  hideTooltips();
}, true);
document.addEventListener("pointerup", (event) => {
  if (!pressed?.point || Math.hypot(event.clientX - pressed.x, event.clientY - pressed.y) > 4) return;
  if (event.timeStamp - lastClick < 300) memviz.go(Object.fromEntries(ZOOM.map((key) => [key, null])));
  else setProps("ask-click", { data: { ...pressed.point, time: event.timeStamp } });
  [pressed, lastClick] = [null, event.timeStamp];
}, true);
