// Elements, formats and canvases. Text from the trace reaches the page only as text nodes and canvas text.

const $ = (id) => document.getElementById(id);

// Control characters, and those that reorder text, are shown as escapes.
function printable(text) {
  return String(text).replace(/[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g, (letter) => {
    const code = letter.charCodeAt(0);
    const named = { 9: "\\t", 10: "\\n", 13: "\\r" }[code];
    return named ?? (code < 256 ? "\\x" : "\\u") + code.toString(16).padStart(2, "0");
  });
}

// Null and false among the children are skipped.
function fill(element, ...children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  element.replaceChildren();
  for (const child of present) element.append(child instanceof Node ? child : printable(child));
  return element;
}

// make("td.number.faint", "12 MiB")
function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, children);
}

function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

function button(name, label, onclick) {
  return Object.assign(make(name, label), { onclick });
}

function clickable(row, onclick) {
  const onkeydown = (event) => event.key === "Enter" && onclick();
  return Object.assign(row, { tabIndex: 0, onclick, onkeydown });
}

// `options` are [value, label] pairs.
function showChoice(element, options, current, choose) {
  fill(element, options.map(([value, label]) => {
    const option = button("button", label, () => choose(value));
    option.setAttribute("aria-pressed", value === current);
    return option;
  }));
}

// A colour is the name of a variable in page.css.
function painted(element, colour) {
  if (colour !== "idle" && colour !== "free") return styled(element, { background: `var(--${colour})` });
  element.classList.add(colour === "idle" ? "hatched" : "free");
  return element;
}

const swatch = (colour) => painted(make("span.swatch"), colour);
const meter = (share, colour) =>
  make("div.meter", painted(styled(make("div"), { width: `${Math.min(100, share * 100)}%` }), colour));

const sum = (list, value) => list.reduce((total, entry) => total + value(entry), 0);
const highest = (list, value) => list.reduce((most, entry) => Math.max(most, value(entry)), 0);
const formatCount = (count) => count.toLocaleString("en-US");
const counted = (count, noun, plural = `${noun}s`) => `${formatCount(count)} ${count === 1 ? noun : plural}`;

function formatPercent(part, whole) {
  const percent = (100 * part) / whole;
  if (!part || !whole) return "0%";
  return percent < 1 ? "<1%" : percent > 99 && percent < 100 ? ">99%" : `${Math.round(percent)}%`;
}

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let power = 0;
  while (bytes >= 1024 ** (power + 1)) power++;
  const value = bytes / 1024 ** power;
  const digits = power >= 3 ? 2 : Number.isInteger(value) || value >= 100 ? 0 : value >= 10 ? 1 : 2;
  return `${value.toFixed(digits)} ${units[power]}`;
}

// `grain` is the smallest difference that must show.
function formatTime(us, grain = Math.min(us / 200, 1e6)) {
  const fixed = (unit) => Math.min(Math.log10(unit), Math.max(0, Math.ceil(Math.log10(unit / grain) - 1e-9)));
  if (us <= 0) return "0";
  if (us < 1e3) return `${Math.round(us)} µs`;
  if (us < 1e6) return `${(us / 1e3).toFixed(fixed(1e3))} ms`;
  if (us < 60e6) return `${(us / 1e6).toFixed(fixed(1e6))} s`;
  const digits = fixed(1e6);
  const seconds = Number((us / 1e6).toFixed(digits));
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "m"]]
    .filter(([value]) => value >= 1)
    .map(([value, unit]) => Math.floor(value) + unit);
  return [...parts, ...(seconds % 60 ? [`${(seconds % 60).toFixed(digits)}s`] : [])].join(" ");
}

function formatClock(us, options = { fractionalSecondDigits: 3 }) {
  const time = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  return new Date((report.origin + us) / 1e3).toLocaleString("en-GB", { ...time, ...options });
}

const palette = new Map();

// What a canvas needs for a colour of page.css.
function ink(colour) {
  if (!palette.has(colour)) {
    const style = getComputedStyle(document.documentElement);
    palette.set(colour, colour === "hatched" ? hatching() : style.getPropertyValue(`--${colour}`).trim());
  }
  return palette.get(colour);
}

const areaInk = (colour) => ink(colour === "idle" ? "hatched" : colour);

function hatching() {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 }).getContext("2d");
  tile.fillStyle = ink("idle");
  tile.fillRect(0, 0, 6, 6);
  tile.fillStyle = ink("hatch");
  for (let i = 0; i < 6; i++) tile.fillRect(i, 5 - i, 1, 1);
  return tile.createPattern(tile.canvas, "repeat");
}

// Clears the canvas, and gives its context in CSS pixels.
function prepareCanvas(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${ink("sans")}`;
  context.textBaseline = "middle";
  return context;
}

// Writes as much of the text as fits.
function writeFitted(context, text, x, y, width, colour) {
  if (width < 18) return;
  let shown = printable(text);
  for (let length = shown.length, measured; (measured = context.measureText(shown).width) > width; ) {
    length = Math.min(length - 1, Math.floor((length * width) / measured));
    if (length < 2) return;
    shown = `${shown.slice(0, length)}…`;
  }
  context.fillStyle = ink(colour);
  context.fillText(shown, x, y);
}

// The last of `boxes`, each {x, y, width, height}, that is under the mouse.
function boxAt(boxes, canvas, event) {
  const { left, top } = canvas.getBoundingClientRect();
  const [x, y] = [event.clientX - left, event.clientY - top];
  return boxes.findLast((box) => x >= box.x && x <= box.x + box.width && y >= box.y && y < box.y + box.height);
}

function showTip(event, ...lines) {
  const tip = fill($("tip"), lines.flat().map((line) => line && (line instanceof Node ? line : make("div", line))));
  tip.hidden = !tip.hasChildNodes();
  styled(tip, { left: 0, top: 0 });
  const place = (at, size, room) => Math.max(4, at + 16 + size < room - 16 ? at + 16 : at - 16 - size);
  styled(tip, {
    left: `${place(event.clientX, tip.offsetWidth, innerWidth)}px`,
    top: `${place(event.clientY, tip.offsetHeight, innerHeight)}px`,
  });
}

function hideTip() {
  $("tip").hidden = true;
}

function addTips(canvas, boxes, describe) {
  canvas.onmouseleave = hideTip;
  canvas.onmousemove = (event) => {
    const box = boxAt(boxes, canvas, event);
    box ? showTip(event, describe(box)) : hideTip();
  };
}
