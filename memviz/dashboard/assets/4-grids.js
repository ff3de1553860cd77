// Cells are sent as numbers, so that they sort, and are worded here as the server words them.

function scaled(value, units) {
  const [unit, scale] = units.findLast(([, scale], at) => !at || value >= scale - scale / 2048);
  const amount = value / scale;
  return `${amount >= 99.95 || scale === 1 ? Math.round(amount) : Number(amount.toPrecision(3))} ${unit}`;
}

const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].map((unit, at) => [unit, 1024 ** at]);
const DURATIONS = Object.entries({ ns: 1, µs: 1e3, ms: 1e6, s: 1e9, min: 60e9, h: 3600e9, days: 86400e9 });
const known = (format) => (value) => (value === null || value === undefined ? "unknown" : format(value));

const formats = {
  size: known((value) => scaled(value, SIZES)),
  duration: known((value) => scaled(value, DURATIONS)),
  count: known((value) => value.toLocaleString("en")),
  share: known((value) => (value >= 0.995 && value < 1 ? ">99%" : `${(100 * value).toFixed(value < 0.0995 ? 1 : 0)}%`)),
};
window.dashAgGridFunctions = formats;

memviz.pickRow = (cell) => memviz.go(cell && JSON.parse(cell.rowId));
memviz.searchSites = (words) => {
  dash_ag_grid.getApiAsync("sites-grid").then((grid) => grid.setGridOption("quickFilterText", words ?? ""));
};
