const trials = data.trials;
const complete = trials.filter((trial) => trial.state === "complete");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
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
    group("winner", (trial) => trial.id === data.winner, { color: ORANGE, symbol: "star", size: 18, opacity: 1 }),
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

const COLUMNS = [
  ["number", "#", String],
  ["id", "id", String],
  ["reward", "reward", (value) => value.toFixed(4)],
  ["accuracy", "accuracy", percent],
  ["step_ms", "step ms", (value) => value.toFixed(1)],
  ["params", "params", (value) => value.toLocaleString("en")],
  ["state", "state", String],
  ["stages", "stages", String],
];
const table = document.getElementById("leaderboard");
let order = { key: "reward", sign: -1 };

function compare(a, b) {
  // Scores are comparable only between trials that trained equally long.
  const byLength = ["reward", "accuracy"].includes(order.key) ? b.steps - a.steps : 0;
  const [x, y] = [a[order.key], b[order.key]];
  return byLength || (x === null) - (y === null) || order.sign * ((x > y) - (x < y));
}

function fillTable() {
  table.tBodies[0].replaceChildren(...[...trials].sort(compare).map((trial) => {
    const row = document.createElement("tr");
    row.className = trial.id === data.winner ? "winner" : trial.state === "complete" ? "" : "unfinished";
    row.title = trial.reason ?? "";
    for (const [key, , format] of COLUMNS) row.insertCell().textContent = trial[key] === null ? "-" : format(trial[key]);
    return row;
  }));
  COLUMNS.forEach(([key], place) => {
    table.rows[0].cells[place].ariaSort = key !== order.key ? "none" : order.sign > 0 ? "ascending" : "descending";
  });
}

function rescore() {
  const [w, v] = ["w", "v"].map((name) => {
    const value = document.getElementById(name).valueAsNumber;
    document.getElementById(`${name}-value`).value = value.toFixed(2);
    return value;
  });
  for (const trial of trials.filter((trial) => trial.reward !== null)) {
    // The terms and their logs come from Objective.log_ratios(). Only the two exponents change here.
    const terms = Object.entries({ ...data.exponents, step_ms: w, params: v });
    trial.reward = trial.accuracy * Math.exp(terms.reduce((sum, [name, exponent]) => sum + exponent * trial.log_costs[name], 0));
  }
  order = { key: "reward", sign: -1 };
  fillTable();
  drawProgress();
}

for (const [key, title] of COLUMNS) {
  const button = Object.assign(document.createElement("button"), { textContent: title });
  const cell = table.rows[0].appendChild(document.createElement("th"));
  cell.append(button);
  cell.onclick = () => {
    order = { key, sign: order.key === key ? -order.sign : ["reward", "accuracy"].includes(key) ? -1 : 1 };
    fillTable();
  };
}
for (const name of ["w", "v"]) document.getElementById(name).oninput = rescore;
drawFront();
rescore();
