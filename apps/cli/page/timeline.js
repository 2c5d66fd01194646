// One canvas: a lane for each stream, and under them the working memory in use.
const timeline = (() => {
  const canvas = byId("timeline");
  const pen = canvas.getContext("2d");
  const LEFT = 74, TOP = 20, MEMORY = 56;
  let from = 0, to = 1, width = 0, lane = 0, memory = [], drag = null;

  const xOf = (us) => LEFT + ((us - from) / (to - from)) * (width - LEFT);
  const timeAt = (x) => from + ((Math.max(x, LEFT) - LEFT) / (width - LEFT)) * (to - from);
  const yOf = (task) => TOP + view.slice.lanes.indexOf(task.stream) * lane;

  function memorySteps(slice) {
    const changes = slice.buffers.flatMap((buffer) => [
      [slice.byId.get(buffer.first)?.start_us ?? 0, buffer.bytes],
      [slice.byId.get(buffer.last)?.end_us ?? slice.end_us, -buffer.bytes],
    ]);
    changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
    let live = 0;
    return changes.map(([us, bytes]) => [us, (live += bytes)]);
  }

  function drawAxis(height) {
    const rough = (to - from) / (width / 130);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].find((factor) => factor * decade >= rough) * decade;
    const unit = to >= 2000 ? [1000, "ms"] : [1, "µs"];
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const x = xOf(tick * step);
      pen.fillStyle = "#e9ecf2";
      pen.fillRect(x, TOP - 4, 1, height);
      pen.fillStyle = "#667085";
      if (x < width - 50) pen.fillText(`${Number(((tick * step) / unit[0]).toPrecision(8))} ${unit[1]}`, x + 3, 8);
    }
  }

  function drawTask(task) {
    const left = Math.max(xOf(task.start_us), LEFT), right = Math.min(xOf(task.end_us), width), y = yOf(task);
    if (right < left) return;
    const length = Math.max(right - left - 0.5, 0.6), height = lane * 0.62;
    pen.globalAlpha = isDimmed(task) ? 0.15 : 1;
    pen.fillStyle = engineColour(task.engine, task.id % 2 ? 60 : 68);
    pen.fillRect(left, y, length, height);
    pen.fillStyle = CRITICAL;
    if (task.critical) pen.fillRect(left, y + height + 1, right - left, 2.5);
    pen.fillStyle = EVENT;
    if (length > 26 && height > 11) pen.fillText(clipped(task.label, Math.floor((length - 6) / 6.4)), left + 4, y + height / 2);
    pen.globalAlpha = 1;
    if (task === view.selected) pen.strokeRect(left - 1, y - 1, length + 2, height + 2);
  }

  function drawEvent(event) {
    const source = view.slice.byId.get(event.from), target = view.slice.byId.get(event.to);
    if (source.end_us < from || target.start_us > to) return;
    const down = yOf(target) > yOf(source), height = lane * 0.62;
    const x0 = xOf(source.end_us), y0 = yOf(source) + (down ? height : 0);
    const x1 = xOf(target.start_us), y1 = yOf(target) + (down ? 0 : height);
    const angle = Math.atan2(y1 - y0, x1 - x0);
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    for (const turn of [-0.5, 0.5]) {
      pen.moveTo(x1, y1);
      pen.lineTo(x1 - 5 * Math.cos(angle + turn), y1 - 5 * Math.sin(angle + turn));
    }
    pen.stroke();
  }

  function drawMemory(top) {
    const peak = memory.reduce((most, step) => Math.max(most, step[1]), 0);
    pen.fillStyle = "#667085";
    pen.fillText("memory", 0, top + MEMORY / 2 - 7);
    pen.fillText(`≤ ${formatBytes(peak)}`, 0, top + MEMORY / 2 + 7);
    let y = top + MEMORY;
    pen.beginPath();
    pen.moveTo(LEFT, y);
    for (const [us, bytes] of memory) {
      const x = Math.max(xOf(us), LEFT);
      pen.lineTo(x, y);
      pen.lineTo(x, (y = top + MEMORY * (1 - bytes / (peak || 1))));
    }
    pen.fillStyle = "#b6c0d2";
    pen.fill();
  }

  function draw() {
    const { slice } = view;
    lane = Math.max(12, Math.min(38, 300 / slice.lanes.length));
    width = canvas.clientWidth;
    const memoryTop = TOP + slice.lanes.length * lane + 4, height = memoryTop + MEMORY;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px Inter, system-ui, sans-serif";
    pen.textBaseline = "middle";
    drawAxis(height);
    pen.fillStyle = "#667085";
    slice.lanes.forEach((stream, row) => pen.fillText(`stream ${stream}`, 0, TOP + (row + 0.31) * lane));
    pen.strokeStyle = EVENT;
    slice.tasks.forEach(drawTask);
    pen.globalAlpha = 0.75;
    slice.events.forEach(drawEvent);
    pen.globalAlpha = 1;
    drawMemory(memoryTop);
    pen.fillStyle = "#1d4ed822";
    if (drag) pen.fillRect(drag.start, 0, drag.end - drag.start, height);
  }

  function taskAt({ offsetX, offsetY }) {
    const stream = view.slice.lanes[Math.floor((offsetY - TOP) / lane)];
    return view.slice.tasks.find((task) => task.stream === stream && xOf(task.start_us) - 1 <= offsetX && offsetX <= xOf(task.end_us) + 1);
  }

  function reset() {
    [from, to, memory] = [0, view.slice.end_us || 1, memorySteps(view.slice)];
    draw();
  }

  canvas.onpointerdown = (event) => (drag = { start: event.offsetX, end: event.offsetX });
  canvas.onpointermove = (event) => {
    const task = taskAt(event);
    canvas.title = task ? `${task.op}, ${formatTime(task.duration_us)}\n${task.nodes.slice(0, 8).join("\n")}` : "";
    if (!drag) return;
    drag.end = event.offsetX;
    draw();
  };
  canvas.onpointerup = canvas.onpointerleave = (event) => {
    if (!drag) return;
    const [early, late] = [drag.start, drag.end].map(timeAt).sort((a, b) => a - b);
    const zooms = Math.abs(drag.end - drag.start) > 4 && late - early > 1e-3;
    drag = null;
    if (zooms) [from, to] = [early, late];
    select(zooms ? view.selected : taskAt(event) ?? null);
  };
  canvas.ondblclick = reset;
  addEventListener("resize", draw);
  return { reset, draw };
})();
