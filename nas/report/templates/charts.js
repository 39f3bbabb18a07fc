const data = JSON.parse(document.getElementById("charts").textContent);
const BLUE = "#2563eb", ORANGE = "#ea7317", GREY = "#a7b0bf";

// Plotly reads tags and links in its labels.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function draw(id, traces, layout) {
  const common = {
    margin: { l: 55, r: 10, t: 30, b: 45 },
    showlegend: true,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    font: { family: "system-ui, sans-serif" },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  Plotly.react(id, traces, { ...common, ...layout }, { responsive: true, displayModeBar: false });
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function showCommands(lines) {
  document.getElementById("commands").replaceChildren(...lines.map((line) => {
    const row = element("div", "command"), text = element("pre", "", line), button = element("button", "", "Copy");
    button.onclick = () => {
      getSelection().selectAllChildren(text);  // where the clipboard is refused, the user can still copy it
      navigator.clipboard?.writeText(line).then(() => (button.textContent = "Copied"), () => {});
    };
    row.append(text, button);
    return row;
  }));
}

function onChoosing(row, choose) {
  row.tabIndex = 0;
  row.onclick = choose;
  row.onkeydown = (event) => event.key === "Enter" && choose();
}
