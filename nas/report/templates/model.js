const column = (key) => data.history.map((epoch) => epoch[key]);
const mode = data.history.length > 40 ? "lines" : "lines+markers", isOnePoint = data.history.length === 1;
const labelled = data.phases.length <= 8 ? data.phases : [];

if (data.history.length) draw("curves", [
  { name: "validation (left)", x: column("epoch"), y: column("validation_accuracy"), mode, line: { color: BLUE } },
  { name: "training loss (right)", x: column("epoch"), y: column("loss"), mode, yaxis: "y2", line: { color: ORANGE } },
], {
  margin: { l: 50, r: 45, t: 30, b: 45 },
  xaxis: { title: { text: "epoch" }, showgrid: false, dtick: Math.ceil(data.history.length / 10) },
  yaxis: { tickformat: ".1~%", color: BLUE, range: isOnePoint ? [0, 1.05] : undefined },
  yaxis2: { overlaying: "y", side: "right", showgrid: false, color: ORANGE, tickformat: ".2f", range: isOnePoint ? [0, 4 * data.history[0].loss] : undefined },
  shapes: data.phases.map((phase, place) => ({
    type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, x0: phase.first_epoch - 0.5, x1: phase.last_epoch + 0.5,
    fillcolor: GREY, opacity: place % 2 ? 0.2 : 0.05, line: { width: 0 },
  })),
  annotations: labelled.map((phase) => ({
    text: `${phase.size} px`, showarrow: false, yref: "paper", y: 0, x: (phase.first_epoch + phase.last_epoch) / 2,
  })),
});

showCommands(data.commands);
if (data.network) drawNetwork(document.getElementById("network"), data.network);
