const column = (key) => data.history.map((epoch) => epoch[key]);
const labelled = data.phases.length <= 8 ? data.phases : [];

draw("curves", [
  { name: "validation accuracy", x: column("epoch"), y: column("validation_accuracy"), line: { color: BLUE } },
  { name: "training loss", x: column("epoch"), y: column("loss"), yaxis: "y2", line: { color: ORANGE } },
], {
  margin: { l: 50, r: 45, t: 30, b: 45 },
  xaxis: { title: { text: "epoch" }, showgrid: false },
  yaxis: { tickformat: ".0%", color: BLUE },
  yaxis2: { overlaying: "y", side: "right", showgrid: false, color: ORANGE, tickformat: ".2f" },
  shapes: data.phases.map((phase, place) => ({
    type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, x0: phase.first_epoch - 0.5, x1: phase.last_epoch + 0.5,
    fillcolor: GREY, opacity: place % 2 ? 0.2 : 0.05, line: { width: 0 },
  })),
  annotations: labelled.map((phase) => ({
    text: `${phase.size} px`, showarrow: false, yref: "paper", y: 0, x: (phase.first_epoch + phase.last_epoch) / 2,
  })),
});

if (data.confusion) {
  const names = data.classes.map(asText), places = names.map((_, place) => place);
  const ticktext = data.classes.map((name) => asText(name.length > 14 ? `${name.slice(0, 13)}…` : name));
  const axis = (text) => ({ title: { text }, tickvals: places, ticktext, automargin: true, showgrid: false, zeroline: false });
  draw("confusion", [{
    type: "heatmap", z: data.confusion, colorscale: [[0, "#ffffff"], [1, BLUE]], showscale: false,
    texttemplate: names.length <= 15 ? "%{z}" : "", hoverinfo: "text",
    text: data.confusion.map((row, real) => row.map((number, taken) => `${number} of ${names[real]} taken for ${names[taken]}`)),
  }], { xaxis: axis("predicted"), yaxis: { ...axis("true"), autorange: "reversed" } });
}
