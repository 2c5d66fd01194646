// The graph's panels. Each is filled only when it scrolls into view, so a large graph opens at once.
const graph = (() => {
  const WIDTH = 112, HEIGHT = 30, MARGIN = 12;
  const panels = new Map();
  let boxes = new Map();

  // "float32[batch,sequence,768]" becomes "f32[b,s,768]".
  const abbreviated = (type) => type.replace(/^float/, "f").replace(/\[.*/, (axes) => axes.replace(/([a-z])[\w.]*/gi, "$1"));

  function shade(task, box) {
    const { selected } = view;
    box.classList.toggle("selected", task === selected);
    box.classList.toggle("related", task.sources.includes(selected) || task.readers.includes(selected));
    box.classList.toggle("dimmed", isDimmed(task));
  }

  function drawTask(task, x, y) {
    const [left, top] = [-WIDTH / 2, -HEIGHT / 2];
    const strong = engineColour(task.engine, 42);
    const share = task.duration_us / (view.slice.longest_us || 1);
    const fused = task.nodes.length > 1 ? ` ×${task.nodes.length}` : "";
    const box = svg(
      "g",
      { transform: `translate(${x} ${y})`, class: task.fallback ? "fallback" : "", onclick: () => select(task) },
      svg("title", {}, [task.label, task.output, ...task.nodes.slice(0, 12)].join("\n")),
      svg("rect", { class: "box", x: left, y: top, width: WIDTH, height: HEIGHT, rx: 4, fill: engineColour(task.engine, 95 - 19 * share), stroke: strong }),
      svg("rect", { x: left + 1, y: -top - 3.5, width: (WIDTH - 2) * share, height: 3, fill: strong }),
      svg("text", { y: -3 }, clipped(task.label, 20 - fused.length) + fused),
      svg("text", { y: 8 }, clipped(abbreviated(task.output), 23)),
    );
    boxes.set(task, box);
    shade(task, box);
    return box;
  }

  function fillPanel(element, panel) {
    if (element.firstChild) return;
    const { tasks } = view.slice;
    for (const [source, target, x, y, ...curve] of panel.edges) {
      const critical = tasks[target].critical && tasks[target].waitedFor === tasks[source];
      element.append(svg("path", { d: `M${x} ${y}C${curve.join(" ")}`, class: critical ? "critical" : "" }));
    }
    // A dotted stub stands for edges to or from other panels.
    const elsewhere = (other) => other.panel !== element;
    for (const [index, x, y] of panel.nodes) {
      const task = tasks[index];
      if (task.sources.some(elsewhere)) element.append(svg("path", { d: `M${x - 40} ${y - HEIGHT / 2}v-10`, class: "stub" }));
      if (task.readers.some(elsewhere)) element.append(svg("path", { d: `M${x + 40} ${y + HEIGHT / 2}v10`, class: "stub" }));
      element.append(drawTask(task, x, y));
    }
  }

  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting && panels.has(target)) fillPanel(target, panels.get(target));
    }
  });

  function reset() {
    observer.disconnect();
    panels.clear();
    boxes = new Map();
    byId("graph").replaceChildren();
    for (const panel of view.slice.panels) {
      const [width, height] = [panel.width + 2 * MARGIN, panel.height + 2 * MARGIN];
      const element = svg("svg", { width, height, viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}` });
      for (const [index] of panel.nodes) view.slice.tasks[index].panel = element;
      panels.set(element, panel);
      byId("graph").append(element);
      observer.observe(element);
    }
    for (const [element, panel] of [...panels].slice(0, 12)) fillPanel(element, panel);
  }

  function reveal(task) {
    fillPanel(task.panel, panels.get(task.panel));
    boxes.get(task).scrollIntoView({ block: "center", inline: "nearest" });
  }

  return { reset, reveal, draw: () => boxes.forEach((box, task) => shade(task, box)) };
})();
