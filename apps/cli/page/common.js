// Text from the model reaches the page only as text nodes and canvas text, never as markup.
const plan = JSON.parse(document.getElementById("plan").textContent);
const view = { slice: null, selected: null, matches: null };

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++) value /= step;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${units[unit]}`;
}
const formatTime = (us) => scaled(us, 1000, ["µs", "ms", "s"]);
const formatBytes = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const clipped = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

const CRITICAL = "#d92d20";
const EVENT = "#1d2433";
const engineHues = new Map([["cube", 215], ["vector", 160], ["aicpu", 275], ["collective", 320], ["host", 32]]);
function engineColour(engine, lightness) {
  if (engine === "local") return `hsl(220 10% ${lightness}%)`;
  if (!engineHues.has(engine)) engineHues.set(engine, (engineHues.size * 77 + 60) % 360);
  return `hsl(${engineHues.get(engine)} 62% ${lightness}%)`;
}

const ONLY_RESHAPES = new Set(["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape", "Identity"]);

// A fused kernel is named after its nodes' operators.
function labelOf({ op, op_types }) {
  const types = op_types.filter((type) => !ONLY_RESHAPES.has(type));
  return op === "Fused" && types.length ? types.join("+") : op;
}

// Links a slice's tasks to each other, and marks the chain of waits that ends with the last task to finish.
function link(slice) {
  const tasks = new Map(slice.tasks.map((task) => [task.id, task]));
  const lastOnStream = new Map();
  for (const task of slice.tasks) {
    task.end_us = task.start_us + task.duration_us;
    task.sources = task.reads.map((id) => tasks.get(id));
    task.readers = [];
    for (const source of task.sources) source.readers.push(task);
    task.waits = task.after.map((id) => tasks.get(id));
    if (lastOnStream.has(task.stream)) task.waits.push(lastOnStream.get(task.stream));
    lastOnStream.set(task.stream, task);
    task.text = [task.op, task.engine, task.output, task.fallback ?? "", ...task.op_types, ...task.nodes].join("\n").toLowerCase();
    task.label = labelOf(task);
    task.slice = slice;
  }
  for (const event of slice.events) tasks.get(event.to).waits.push(tasks.get(event.from));
  const latest = (candidates) => candidates.reduce((a, b) => (a && a.end_us > b.end_us ? a : b), null);
  slice.end_us = latest(slice.tasks)?.end_us ?? 0;
  for (let task = latest(slice.tasks); task; task = task.waitedFor) {
    task.critical = true;
    task.waitedFor = latest(task.waits);
  }
  slice.byId = tasks;
  slice.lanes = [...lastOnStream.keys()].sort((a, b) => a - b);
  slice.longest_us = slice.tasks.reduce((longest, task) => Math.max(longest, task.duration_us), 0);
}
plan.slices.forEach(link);

const isDimmed = (task) => view.matches !== null && !view.matches.has(task);
