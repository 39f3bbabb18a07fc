const trials = data.trials;
const complete = trials.filter((trial) => trial.state === "complete");
let winner = null, chosen = null;  // ids; until the user chooses a network, the page follows the winner
const details = (trial) =>
  `#${trial.number} ${trial.id}<br>${percent(trial.accuracy)}, ${trial.step_ms.toFixed(1)} ms, ` +
  `${trial.params.toLocaleString("en")} parameters<br>${asText(trial.stages).replaceAll(" ", "<br>")}`;

function dots(name, rows, x, y, marker) {
  const text = rows.map(details);
  return { name, x: rows.map(x), y: rows.map(y), text, hoverinfo: "text", mode: "markers", marker };
}

function drawFront() {
  const sizes = complete.map((trial) => Math.log(trial.params));
  const least = Math.min(...sizes), span = Math.max(...sizes) - least || 1;
  const scale = complete.length > 200 ? 0.6 : 1;
  const group = (name, keep, marker) => {
    const rows = complete.filter(keep);
    const size = rows.map((trial) => scale * (8 + (16 * (Math.log(trial.params) - least)) / span));
    return dots(name, rows, (trial) => trial.step_ms, (trial) => trial.accuracy, { size, ...marker });
  };
  draw("front", [
    group("others", (trial) => !trial.pareto, { color: GREY }),
    group("the front", (trial) => trial.pareto, { color: BLUE }),
    group("baseline", (trial) => trial.baseline, { color: "black", symbol: "square-open", size: 26, line: { width: 2 } }),
    group("winner", (trial) => trial.id === winner, { color: ORANGE, symbol: "star", size: 18, opacity: 1 }),
  ], { xaxis: { title: { text: "step time, ms" } }, yaxis: { title: { text: "accuracy" }, tickformat: ".1%", automargin: true } });
}

function drawProgress() {
  const inOrder = [...complete].sort((a, b) => a.number - b.number);
  const minutes = (trial) => trial.elapsed / 60;
  let best = 0;
  draw("progress", [
    dots("trials", inOrder, minutes, (trial) => trial.reward, { color: GREY }),
    {
      name: "best so far", mode: "lines", hoverinfo: "skip", line: { color: BLUE, shape: "hv" },
      x: inOrder.map(minutes), y: inOrder.map((trial) => (best = Math.max(best, trial.reward))),
    },
  ], { xaxis: { title: { text: "minutes of device time" }, rangemode: "tozero" }, yaxis: { title: { text: "reward" }, automargin: true } });
}

// As with_margin() writes it. A predicted time has no interval.
const margin = (ms, ends) => (ends ? ` ±${Math.max(1, Math.round((50 * (ends[1] - ends[0])) / ms))}%` : "");
const COLUMNS = [
  ["number", "#", String],
  ["id", "id", String],
  ["reward", "reward", (value) => value.toFixed(4)],
  ["accuracy", "accuracy", percent],
  ["step_ms", "step ms", (value, row) => value.toFixed(1) + margin(value, row.intervals.step_ms)],
  ...(trials.some((trial) => trial.latency_ms) ? [["latency_ms", "latency ms", (value, row) => value.toFixed(3) + margin(value, row.intervals.latency_ms)]] : []),
  ["params", "parameters", (value) => value.toLocaleString("en")],
  ["state", "state", (state, row) => state + (row.baseline ? ", baseline" : "") + (row.within_limits ? "" : ", over a limit")],
  ["stages", "stages", String],
];
const STATES = ["complete", "pruned", "running", "rejected", "failed"];
const slider = (name) => document.getElementById(name);
const order = {};  // by table: the column that the user sorted by, if any

const byKeys = (keys) => (a, b) => {
  const [first, second] = [keys(a), keys(b)];
  return first.map((key, place) => (key > second[place]) - (key < second[place])).find(Boolean) ?? 0;
};

// As Objective.merit() and SearchResult rank them. The browser tests hold the two together.
function rank(exponents) {
  const weighsCost = Object.values(exponents).some(Boolean);
  for (const [rows, bar] of [[trials, null], [data.finalists, data.min_accuracy]]) {
    for (const row of rows) {
      row.merit = 0;
      if (row.reward === null) continue;
      const factor = Math.exp(Object.entries(exponents).reduce((sum, [name, power]) => sum + power * row.log_costs[name], 0));
      row.reward = row.accuracy * factor;
      row.merit = !bar ? row.reward : row.accuracy < bar ? row.accuracy - bar : weighsCost ? factor : row.reward;
    }
  }
  const keys = (row) => [!row.within_limits, -row.merit, row.number];
  trials.sort(byKeys((row) => [STATES.indexOf(row.state), -row.steps, ...keys(row)]));
  data.finalists.sort(byKeys((row) => [row.is_over_limit, ...keys(row)]));
  const contenders = [...(data.finished ? data.finalists : []), ...trials];
  return contenders.find((row) => row.state === "complete" && row.within_limits)?.id ?? null;
}

function fillTable(table, ranked) {
  const { key, sign } = order[table.id] ?? {};
  const rows = [...ranked];
  if (key) rows.sort((a, b) => (a[key] === null) - (b[key] === null) || sign * ((a[key] > b[key]) - (a[key] < b[key])));
  table.tBodies[0].replaceChildren(...rows.map((trial) => {
    const row = element("tr", trial.id === winner ? "winner" : trial.state === "complete" ? "" : "unfinished");
    row.classList.toggle("selected", trial.id === (chosen ?? winner));
    row.title = trial.reason ?? trial.seed_accuracies.map(percent).join(", ");
    for (const [key, title, format] of COLUMNS) addCell(row, title, trial[key] === null ? "-" : format(trial[key], trial));
    onChoosing(row, () => {
      chosen = trial.id;
      refresh();
      document.getElementById("selected").scrollIntoView({ block: "nearest" });
    });
    return row;
  }));
  COLUMNS.forEach(([column], place) => showSorting(table.rows[0].cells[place], column === key, sign < 0));
}

function refresh() {
  const id = chosen ?? winner;
  document.getElementById("selected").textContent = id ? `${id}${id === winner ? ", the winner" : ""}` : "the search";
  showCommands(data.commands[id] ?? [data.show]);
  drawNetwork(document.getElementById("network"), data.networks[id]);
  fillTable(document.getElementById("finalists"), data.finalists);
  fillTable(document.getElementById("leaderboard"), trials);
}

const tidy = (exponent) => Number(exponent.toPrecision(12));  // a stored -0.007 may end in a stray digit
const own = { w: tidy(data.exponents.step_ms), v: tidy(data.exponents.params) };

function rescore() {
  const [w, v] = ["w", "v"].map((name) => {
    const raw = slider(name).valueAsNumber;
    return (document.getElementById(`${name}-value`).value = Math.abs(raw - own[name]) < 1e-9 ? own[name] : Number(raw.toFixed(3)));
  });
  // The address keeps them through a reload, and can be shared.
  history.replaceState(null, "", w === own.w && v === own.v ? location.pathname : `#w=${w}&v=${v}`);
  document.getElementById("reset").disabled = w === own.w && v === own.v;
  winner = rank({ ...data.exponents, step_ms: w, params: v });
  Object.assign(document.getElementById("rescored"), {
    hidden: w === own.w && v === own.v,
    textContent: `With these exponents the winner is ${winner}. The verdict above is for the run's own. For a new one: ${data.show} --w ${w} --v ${v}`,
  });
  order.finalists = order.leaderboard = undefined;
  refresh();
  drawFront();
  drawProgress();
}

for (const table of ["finalists", "leaderboard"].map((id) => document.getElementById(id))) {
  for (const [key, title] of COLUMNS) {
    addHeading(table, title, () => {
      const before = order[table.id];
      order[table.id] = { key, sign: before?.key === key ? -before.sign : ["reward", "accuracy"].includes(key) ? -1 : 1 };
      refresh();
    });
  }
}
for (const [size, network] of Object.entries(data.family)) drawNetwork(document.getElementById(`family-${size}`), network);
slider("w").oninput = slider("v").oninput = rescore;
function setSliders(values) {
  for (const name of ["w", "v"]) slider(name).value = Number.isFinite(parseFloat(values[name])) ? values[name] : own[name];
  rescore();
}

document.getElementById("reset").onclick = () => setSliders(own);
setSliders(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
