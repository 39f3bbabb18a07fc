const models = data.models, table = document.getElementById("models"), filter = document.getElementById("most-ms");
const named = (name) => models.find((model) => model.name === name);

// The address keeps the user's choices through Back and a reload, and can be shared.
const stored = new URLSearchParams(location.hash.slice(1));
const view = {
  model: named(stored.get("model")) ?? named(data.recommended),
  sort: data.columns.includes(stored.get("sort")) ? stored.get("sort") : null,
  descending: stored.has("descending"),
};
filter.value = stored.get("ms") ?? "";

function remember() {
  const address = new URLSearchParams();
  if (view.model.name !== data.recommended) address.set("model", view.model.name);
  if (view.sort) address.set("sort", view.sort);
  if (view.sort && view.descending) address.set("descending", "");
  if (filter.value) address.set("ms", filter.value);
  history.replaceState(null, "", address.size ? `#${address}` : location.pathname);
}

const shown = () => models.filter((model) => !filter.value || model.cost <= filter.valueAsNumber);

function sorted(rows) {
  if (!view.sort) return rows;
  const value = (model) => model.cells[view.sort].value, sign = view.descending ? -1 : 1;
  const isMissing = (model) => value(model) === null;
  return [...rows].sort((a, b) => isMissing(a) - isMissing(b) || sign * ((value(a) > value(b)) - (value(a) < value(b))));
}

function rowOf(model) {
  const row = element("tr", model.name === data.recommended ? "winner" : "");
  row.classList.toggle("selected", model === view.model);
  for (const title of data.columns) addCell(row, title, model.cells[title].text);
  row.insertCell().append(Object.assign(element("a", "", "report"), { href: model.link }));
  onChoosing(row, () => choose(model));
  return row;
}

function refresh() {
  const model = view.model, rows = sorted(shown());
  table.tBodies[0].replaceChildren(...rows.map(rowOf));
  data.columns.forEach((title, place) => showSorting(table.rows[0].cells[place], title === view.sort, view.descending));
  document.getElementById("none-shown").hidden = rows.length > 0;
  document.getElementById("selected").textContent = model.name;
  Object.assign(document.getElementById("ignored"), {
    hidden: !model.ignored.length,
    textContent: `${model.name} never predicts ${model.ignored.join(", ")} on the validation pictures.`,
  });
  showCommands(model.commands);
  drawNetwork(document.getElementById("network"), model.network);
  drawFront();
  remember();
}

function choose(model) {
  view.model = model;
  refresh();
}

// The shapes differ and most are open, so that a point still shows where it lies on another.
const KINDS = [
  ["searched", "searched", BLUE, "circle"],
  ["finetuned", "stock, fine-tuned", ORANGE, "square-open"],
  ["probe", "stock, frozen", GREY, "diamond-open"],
  ["stock", "stock, from scratch", GREY, "square-open"],
  ["baseline", "your model", "black", "x-open"],
];
const points = (some) => ({ x: some.map((model) => model.cost), y: some.map((model) => model.accuracy) });
const spanOf = (values) => Math.max(...values) - Math.min(...values);

// The models whose points cover this one's, and itself.
function neighbours(model) {
  const { x, y } = points(shown()), width = spanOf(x.map(Math.log)), height = spanOf(y);
  return shown().filter((other) =>
    Math.abs(Math.log(other.cost / model.cost)) <= 0.015 * width && Math.abs(other.accuracy - model.accuracy) <= 0.025 * height);
}

const describe = (model) => `${asText(model.name)}: ${percent(model.accuracy)}, ${Number(model.cost.toPrecision(3))} ms`;

function label(model) {
  const labelled = neighbours(model).filter((other) => other.kind === "searched" || other.is_teacher);
  return labelled[0] === model ? labelled.map((other) => asText(other.name)).join(", ") : "";
}

function traceOf([kind, name, color, symbol]) {
  const some = shown().filter((model) => model.kind === kind), isRecommended = (model) => model.name === data.recommended;
  return {
    ...points(some), name, mode: "markers+text", textposition: "top left", cliponaxis: false, showlegend: some.length > 0,
    marker: {
      color, opacity: 1, line: { width: 2, color },
      size: some.map((model) => (isRecommended(model) ? 18 : 10)),
      symbol: some.map((model) => (isRecommended(model) ? "star" : symbol)),
    },
    error_y: { array: some.map((model) => model.margin), color, thickness: 1, width: 3 },
    text: some.map(label),
    customdata: some.map((model) => model.name),
    hovertext: some.map((model) => neighbours(model).map(describe).join("<br>")),
    hoverinfo: "text",
  };
}

function drawFront() {
  const costs = (shown().length ? shown() : models).map((model) => model.cost);
  const least = Math.min(...costs), most = Math.max(...costs);
  // Plotly's own labels on a log axis leave out the power of ten, so that 20 reads as 2.
  const digits = most / least > 20 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  const ticks = [-3, -2, -1, 0, 1, 2, 3, 4].flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)));
  const plain = { showlegend: false, hoverinfo: "skip" };
  draw("front", [
    { ...points(shown().filter((model) => model.front)), ...plain, mode: "lines", line: { color: GREY, width: 1, shape: "hv" } },
    { ...points(shown().filter((model) => model === view.model)), ...plain, mode: "markers", cliponaxis: false, marker: { color: "black", size: 26, symbol: "circle-open" } },
    ...KINDS.map(traceOf),
  ], {
    xaxis: {
      title: { text: `${data.cost_name}, ms` }, type: "log", tickvals: ticks, ticktext: ticks.map(String),
      range: [Math.log10(least / 1.3), Math.log10(most * 1.3)],
    },
    yaxis: { title: { text: "validation" }, tickformat: ".1~%", automargin: true },
  });
}

for (const title of data.columns) {
  addHeading(table, title, () => {
    view.descending = view.sort === title ? !view.descending : ["validation", "test"].includes(title);
    view.sort = title;
    refresh();
  });
}
table.rows[0].append(element("th"));
filter.oninput = refresh;
refresh();
// Clicking again goes on to the next of the models that lie there.
document.getElementById("front").on("plotly_click", ({ points: [point] }) => {
  const there = neighbours(named(point.customdata));
  choose(there.includes(view.model) ? there[(there.indexOf(view.model) + 1) % there.length] : named(point.customdata));
});
