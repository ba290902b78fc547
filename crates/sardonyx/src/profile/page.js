"use strict";
const byId = id => document.getElementById(id);
const run = JSON.parse(byId("data").textContent);
const PALETTE = ["#4269d0", "#efb118", "#ff725c", "#3ca951", "#a463f2", "#6cc5b0", "#ff8ab7", "#9c6b4e"];
const colours = new Map(run.operators.map((group, rank) => [group.name, PALETTE[rank] ?? "#9498a0"]));
const summaries = new Map(run.nodes.map(node => [node.operator, node.summary]));

/** Appends an element. Text goes in only as text, so a name from the model is never markup. */
function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function scaled(value, base, units) {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(base)));
  return `${Number((value / base ** power).toPrecision(3))} ${units[power]}`;
}
const time = ns => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const size = bytes => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const percent = share => `${(100 * share).toFixed(1)}%`;
const rate = value => (value ? value.toFixed(1) : "");
const shapes = tensors => tensors.slice(0, 2).map(tensor => tensor.model_shape.join("×") || "scalar").join(", ");

/** Draws a shape in the colour of a node's operator, with the node as its tooltip. */
function mark(svg, tag, attributes, node) {
  const shape = add(svg, tag, { ...attributes, fill: colours.get(node.operator) });
  add(shape, "title", {}, `${node.name}\n${node.operator}, ${node.kernel}, ${time(node.time_ns)}`);
}

function drawTimeline(from, to) {
  const svg = byId("timeline"), left = 70, right = 1170, lane = 22;
  const top = run.threads * lane + 8, bottom = top + 60;
  const x = ns => left + (right - left) * Math.min(1, Math.max(0, (ns - from) / (to - from)));
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 1200 ${bottom + 18}`);
  for (let step = 0; step <= 8; step++) {
    const ns = from + ((to - from) * step) / 8;
    add(svg, "line", { class: "grid", x1: x(ns), x2: x(ns), y1: 0, y2: bottom });
    add(svg, "text", { x: x(ns), y: bottom + 14, "text-anchor": "middle" }, time(ns));
  }
  for (let thread = 0; thread < run.threads; thread++) {
    add(svg, "text", { x: 0, y: thread * lane + 14 }, thread ? `worker ${thread}` : "caller");
  }
  // A control-flow node starts before its subgraph, and so is drawn beneath it.
  const calls = [...run.calls].sort((a, b) => a.start_ns - b.start_ns);
  for (const span of [...calls, ...run.thread_spans.filter(span => span.thread > 0 && span.node !== null)]) {
    const start = x(span.start_ns), width = x(span.start_ns + span.wall_time_ns) - start;
    const box = { x: start, width, y: (span.thread ?? 0) * lane, height: lane - 3 };
    if (width > 0.05) mark(svg, "rect", box, run.nodes[span.node]);
  }
  const peak = run.memory.peak_working_bytes;
  const steps = calls.map(call => `H${x(call.start_ns)}V${bottom - (60 * call.working_bytes) / (peak || 1)}`);
  add(svg, "path", { id: "memory", d: `M${left} ${bottom}${steps.join("")}H${right}V${bottom}`, fill: "#9498a0" });
  add(svg, "text", { x: 0, y: top + 9 }, size(peak));
  add(svg, "text", { x: 0, y: bottom }, "0 B");
  svg.onclick = event => {
    if (event.shiftKey) return drawTimeline(0, run.wall_time_ns);
    const frame = svg.getBoundingClientRect(), at = (1200 * (event.clientX - frame.left)) / frame.width;
    const pivot = from + (to - from) * Math.max(0, (at - left) / (right - left));
    drawTimeline(pivot - (pivot - from) / 3, pivot + (to - pivot) / 3);
  };
}

function drawRoofline() {
  const svg = byId("roofline"), { gflops, cache_gbps, memory_gbps } = run.ceilings;
  const most = Math.log10(3 * gflops), least = most - 3.5;
  const place = (value, low, high) => Math.min(1, Math.max(0, (Math.log10(value) - low) / (high - low)));
  const x = intensity => 40 + 520 * place(intensity, -1, 3), y = speed => 210 - 205 * place(speed, least, most);
  for (let power = -1; power <= 3; power++) {
    add(svg, "line", { class: "grid", x1: x(10 ** power), x2: x(10 ** power), y1: 5, y2: 210 });
    add(svg, "text", { x: x(10 ** power), y: 225, "text-anchor": "middle" }, 10 ** power);
  }
  for (let power = Math.ceil(least); power <= most; power++) {
    add(svg, "line", { class: "grid", x1: 40, x2: 560, y1: y(10 ** power), y2: y(10 ** power) });
    add(svg, "text", { x: 34, y: y(10 ** power) + 4, "text-anchor": "end" }, Number((10 ** power).toPrecision(1)));
  }
  for (const gbps of [cache_gbps, memory_gbps]) {
    const d = `M${x(0.1)} ${y(0.1 * gbps)}L${x(gflops / gbps)} ${y(gflops)}H560`;
    add(svg, "path", { d, fill: "none", stroke: "currentColor" });
  }
  const roof = `${rate(cache_gbps)} GB/s from cache, ${rate(memory_gbps)} from memory, ${rate(gflops)} GFLOP/s`;
  byId("roof").textContent = `Ceilings: ${roof}.`;
  for (const node of run.nodes.filter(node => node.operations && node.bytes && node.time_ns)) {
    const r = 2 + 14 * Math.sqrt(node.time_ns / run.wall_time_ns);
    const centre = { cx: x(node.operations / node.bytes), cy: y(node.operations / node.time_ns) };
    mark(svg, "circle", { ...centre, r, opacity: 0.7 }, node);
  }
}

/** A column is a heading, the value to sort by and, for a number, how to write it. */
const FIGURES = [
  ["time", row => row.time_ns, time],
  ["share", row => row.time_ns / run.wall_time_ns, percent],
  ["GFLOP/s", row => row.operations / (row.time_ns || 1), rate],
  ["GB/s", row => row.bytes / (row.time_ns || 1), rate],
  ["ceiling", row => row.ideal_time_ns / (row.time_ns || 1), percent],
];

function drawTable(table, rows, columns, sorted = FIGURES[0], sign = -1) {
  table.replaceChildren();
  const head = add(table, "tr");
  for (const column of columns) {
    const cell = add(head, "th", { class: column[2] ? "number" : "" });
    if (column === sorted) cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const next = column === sorted ? -sign : column[2] ? -1 : 1;
    add(cell, "button", {}, column[0]).onclick = () => drawTable(table, rows, columns, column, next);
  }
  const key = sorted[1];
  for (const row of [...rows].sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))))) {
    const line = add(table, "tr");
    for (const [heading, value, format] of columns) {
      const kind = format ? "number" : heading === "node" ? "name" : "";
      const cell = add(line, "td", { class: kind }, (format ?? String)(value(row)));
      if (heading === "operator") cell.style.boxShadow = `inset 4px 0 ${colours.get(value(row))}`;
      if (heading === "operator") cell.title = summaries.get(value(row)) ?? "";
    }
  }
}

byId("summary").textContent =
  `${time(run.wall_time_ns)}, the median of ${run.runs} runs. ` +
  `${run.busy_threads.toFixed(2)} of ${run.threads} threads busy. ` +
  `${size(run.memory.peak_working_bytes)} of working memory at the peak.`;
for (const verdict of run.verdicts) add(byId("verdicts"), "li", {}, verdict.message);
drawTimeline(0, run.wall_time_ns);
drawRoofline();
drawTable(byId("operators"), run.operators.slice(0, 9), [["operator", row => row.name], ...FIGURES]);
byId("summaries").textContent = run.operators.slice(0, 9).filter(row => summaries.get(row.name))
  .map(row => `${row.name}: ${summaries.get(row.name)}.`).join(" ");
drawTable(byId("nodes"), run.nodes, [
  ["node", row => row.name],
  ["operator", row => row.operator],
  ["kernel", row => row.kernel],
  ["shapes", row => `${shapes(row.inputs)} → ${shapes(row.outputs)}`],
  ["calls", row => row.calls, String],
  ...FIGURES,
]);
