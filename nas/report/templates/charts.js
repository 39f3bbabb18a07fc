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

function addCopyButton(row) {
  const text = row.querySelector("pre"), button = row.appendChild(element("button", "", "Copy"));
  button.onclick = () => {
    getSelection().selectAllChildren(text);  // where the clipboard is refused, the user can still copy it
    navigator.clipboard?.writeText(text.textContent).then(() => (button.textContent = "Copied"), () => {});
  };
  return row;
}

function showCommands(lines) {
  document.getElementById("commands").replaceChildren(...lines.map((line) => {
    const row = element("div", "command");
    row.append(element("pre", "", line));
    return addCopyButton(row);
  }));
}

function finishPage() {
  document.querySelectorAll("#reproduce").forEach(addCopyButton);
  // A phone shows no scroll bar until the table moves.
  for (const box of document.querySelectorAll(".scroll")) {
    const hint = element("p", "note scroll-hint", "Scroll the table sideways for more columns →");
    box.before(hint);
    (new ResizeObserver(() => (hint.hidden = box.scrollWidth <= box.clientWidth + 1))).observe(box);
  }
}

function onChoosing(row, choose) {
  row.tabIndex = 0;
  row.onclick = choose;
  row.onkeydown = (event) => event.key === "Enter" && choose();
}

// On a narrow screen a row becomes a card, and each cell then shows its column's title.
function addCell(row, title, text) {
  const cell = row.insertCell();
  cell.textContent = text;
  cell.dataset.title = title;
}

function addHeading(table, title, sort) {
  const cell = table.rows[0].appendChild(element("th"));
  cell.append(element("button", "", title));
  cell.onclick = sort;
}

function showSorting(heading, isSorted, isDescending) {
  const direction = isDescending ? "descending" : "ascending";
  heading.ariaSort = isSorted ? direction : "none";
}
