const rows = [...document.getElementById("models").rows].slice(1);

function select(model) {
  document.getElementById("selected").textContent = model.name;
  showCommands(model.commands);
  drawNetwork(document.getElementById("network"), model.network);
  rows.forEach((row, place) => row.classList.toggle("selected", data.models[place] === model));
}

rows.forEach((row, place) => onChoosing(row, () => select(data.models[place])));
select(data.models.find((model) => model.name === data.recommended));

const KINDS = [
  ["searched", "searched", BLUE], ["finetuned", "stock, fine-tuned", ORANGE],
  ["probe", "stock, frozen", GREY], ["stock", "stock, from scratch", GREY], ["baseline", "your model", ORANGE],
].filter(([kind]) => data.models.some((model) => model.kind === kind));
const points = (models) => ({ x: models.map((model) => model.cost), y: models.map((model) => model.accuracy) });
const costs = data.models.map((model) => model.cost), span = Math.max(...costs) / Math.min(...costs);
// Plotly's own labels on a log axis leave out the power of ten, so that 20 reads as 2.
const digits = span > 20 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
const ticks = [-3, -2, -1, 0, 1, 2, 3, 4].flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)));
// A network that was trained again has two points close together, and only one can be labelled.
const isCovered = (model) => data.models.find((other) => other.kind === model.kind && other.cost === model.cost) !== model;
draw("front", [
  { ...points(data.models.filter((model) => model.front)), mode: "lines", showlegend: false, hoverinfo: "skip", line: { color: GREY, width: 1, shape: "hv" } },
  ...KINDS.map(([kind, name, color]) => {
    const models = data.models.filter((model) => model.kind === kind);
    return {
      ...points(models), name, mode: "markers+text", textposition: "top right", cliponaxis: false,
      marker: { color, size: models.map((model) => (model.name === data.recommended ? 18 : 10)), symbol: models.map((model) => (model.name === data.recommended ? "star" : "circle")), opacity: 1 },
      error_y: { array: models.map((model) => model.margin), color, thickness: 1, width: 3 },
      text: models.map((model) => (kind === "searched" && !isCovered(model) ? asText(model.name) : "")),
      hovertext: models.map((model) => asText(model.name)),
    };
  }),
], {
  xaxis: {
    title: { text: `${data.cost_name}, ms` }, type: "log", tickvals: ticks, ticktext: ticks.map(String),
    range: [Math.log10(Math.min(...costs) / 1.3), Math.log10(Math.max(...costs) * 1.3)],
  },
  yaxis: { title: { text: "validation" }, tickformat: ".1~%", automargin: true },
});
