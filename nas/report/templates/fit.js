const rows = [...document.getElementById("models").rows].slice(1);

function select(model) {
  document.getElementById("selected").textContent = model.name;
  showCommands(model.commands);
  drawNetwork(document.getElementById("network"), model.network);
  rows.forEach((row, place) => row.classList.toggle("selected", data.models[place] === model));
}

rows.forEach((row, place) => onChoosing(row, () => select(data.models[place])));
select(data.models.find((model) => model.name === data.recommended));

const cost = data.models.every((model) => model.latency_ms) ? "latency_ms" : "step_ms";
const KINDS = [
  ["searched", "searched", BLUE], ["finetuned", "stock, fine-tuned", ORANGE],
  ["probe", "stock, frozen", GREY], ["stock", "stock, from scratch", GREY],
].filter(([kind]) => data.models.some((model) => model.kind === kind));
draw("front", KINDS.map(([kind, name, color]) => {
  const models = data.models.filter((model) => model.kind === kind);
  return {
    name, mode: "markers+text", textposition: "top center", cliponaxis: false, marker: { color, size: 11 },
    x: models.map((model) => model[cost]), y: models.map((model) => model.accuracy),
    text: models.map((model) => (kind === "searched" ? asText(model.name) : `${model.resolution} px`)),
    hovertext: models.map((model) => asText(model.name)),
  };
}), {
  xaxis: { title: { text: cost === "latency_ms" ? "latency, ms" : "training step, ms" }, type: "log", dtick: "D2" },
  yaxis: { title: { text: "validation" }, tickformat: ".0%", automargin: true },
});
