const data = JSON.parse(document.getElementById("charts").textContent);
const BLUE = "#2563eb", ORANGE = "#ea7317", GREY = "#a7b0bf";

// Plotly reads tags and links in its labels.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function draw(id, traces, layout) {
  const common = {
    margin: { l: 55, r: 10, t: 30, b: 45 },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    font: { family: "system-ui, sans-serif" },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  Plotly.react(id, traces, { ...common, ...layout }, { responsive: true, displayModeBar: false });
}
