// The flame graph of the selected moment, hanging from its root.

const FLAME_ROW = 21;
let flameFocus = []; // The keys from the root to the box that fills the width.

// A box has a holder's colour only if all that is under it has.
function buildFlame() {
  const node = (name, path) => ({ name, path, bytes: 0, colour: null, children: new Map() });
  const root = node($("filter").value.trim() ? "matching the filter" : "all allocated", []);
  const add = (steps, bytes, colour) => {
    let at = root;
    root.bytes += bytes;
    for (const [key, name, detail] of steps) {
      if (!at.children.has(key)) at.children.set(key, { ...node(name, [...at.path, key]), detail, colour });
      at = at.children.get(key);
      at.bytes += bytes;
      if (at.colour !== colour) at.colour = null;
    }
  };
  for (const { id, holder, bytes } of matchingHolders()) {
    const ranges = holder.path.map((name) => [`range ${name}`, `[${name}]`, "NVTX range"]);
    const calls = framesOf(holder)
      .map((frame) => [`call ${frameName(frame)}`, frameName(frame), report.frames[frame][2]]).reverse();
    add([...ranges, ...(calls.length ? calls : [["none", holder.site]])], bytes, view.stacking.colourOf(id));
  }
  for (const [name, bytes, colour] of remainders()) add([[name, name]], bytes, colour);
  return root;
}

function layOutFlame(root, fullWidth) {
  const boxes = [];
  const place = (node, x, width, depth) => {
    boxes.push({ node, x, y: depth * FLAME_ROW, width, height: FLAME_ROW });
    const focused = width === fullWidth && node.children.get(flameFocus[depth]);
    if (focused) return place(focused, x, width, depth + 1);
    for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      const share = (width * child.bytes) / node.bytes;
      if (share >= 1) place(child, x, share, depth + 1);
      x += share;
    }
  };
  place(root, 0, fullWidth, 0);
  return boxes;
}

function drawFlame() {
  const canvas = $("flame");
  const boxes = layOutFlame(buildFlame(), canvas.clientWidth);
  const context = prepareCanvas(canvas, highest(boxes, (box) => box.y) + FLAME_ROW);
  context.font = `11.5px ${ink("mono")}`;
  for (const { node, x, y, width } of boxes) {
    context.fillStyle = areaInk(node.colour ?? "shared");
    context.beginPath();
    context.roundRect(x, y, Math.max(0.7, width - 1), FLAME_ROW - 1, 3);
    context.fill();
    const colour = !node.colour || node.colour === "idle" || node.colour === "unknown" ? "text" : "on-band";
    writeFitted(context, `${node.name}  ${formatBytes(node.bytes)}`, x + 5, y + FLAME_ROW / 2, width - 10, colour);
  }
  addTips(canvas, boxes, ({ node }) => [make("b", node.name), make("div.faint", node.detail),
    `${formatBytes(node.bytes)}, ${formatPercent(node.bytes, selected().live)} of all allocated`]);
  canvas.onclick = (event) => {
    flameFocus = boxAt(boxes, canvas, event)?.node.path ?? [];
    drawFlame();
  };
}
