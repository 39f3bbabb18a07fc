const BLOCK_NAMES = { mbconv: "MBConv", fused_mbconv: "Fused-MBConv", uib: "UIB", basic: "Basic residual" };

// A card for each stage, with a bar for each of its layers. Bars get shorter as the picture shrinks, and wider with channels.
function drawNetwork(place, network) {
  if (!network) return place.replaceChildren();
  const card = (kind, title, [channels, height, width], layers, lines) => {
    const box = element("div", `stage ${kind}`), bars = element("div", "bars");
    for (let layer = 0; layer < Math.min(layers, 12); layer++) {
      const size = `height:${8 + 44 * Math.sqrt(height / network.input[1])}px;width:${2 + Math.sqrt(channels)}px`;
      bars.appendChild(element("span")).style = size;
    }
    box.append(bars, element("b", "", title), ...lines.map((line) => element("div", "", line)));
    box.append(element("div", "note", `${channels} × ${height} × ${width}`));
    return box;
  };
  const stages = network.stages.map((stage) => card(stage.block, BLOCK_NAMES[stage.block] ?? stage.block, stage.output, stage.layers, [
    `${stage.layers} layer${stage.layers > 1 ? "s" : ""}, ${stage.kernel}×${stage.kernel} kernel`,
    `expansion ${stage.expansion}${stage.se ? ", SE" : ""}`,
    stage.name,
  ]));
  const [, ...last] = network.stages.at(-1).output;
  const head = network.head ? [card("", "Head", [network.head, ...last], 1, [])] : [];
  place.replaceChildren(card("", "Input", network.input, 1, []), card("", "Stem", network.stem, 1, []), ...stages, ...head);
}
