// Draws one graph at a time. Laying out thousands of nodes at once takes minutes, so the graph is cut into sections
// where few edges cross, and each is laid out when it comes into view. An edge between sections ends in a link.
"use strict";

const model = JSON.parse(document.getElementById("data").textContent);
const ids = ["view", "sheet", "details", "search", "count", "graphs", "sizes"];
const [view, sheet, details, search, count, chooser, showsSizes] = ids.map((id) => document.getElementById(id));

const SECTION = { least: 50, most: 130 };
const MOST_EDGES = 24; // of one node; the rest are in its details
const [CHARACTER, LINE] = [6.7, 14];
const TINTS = [
  [/Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN|Tree/, "#1c7ed6"],
  [/Relu|Gelu|Sigmoid|Tanh|Softmax|Swish|Erf|Clip/, "#e03131"],
  [/Norm|Pool|Reduce/, "#2f9e44"],
  [/Reshape|Transpose|queeze|Concat|Split|Slice|Gather|Shape|Flatten|Expand/, "#b08900"],
  [/^(If|Loop|Scan)$|Quantize/, "#9c36b5"],
];

let graph; // the one that is shown
let [zoom, chosen, found, cursor] = [1, null, [], -1];

// All text goes in through this, so a name is never read as markup.
function add(parent, tag, attributes = {}, text = "") {
  const isDrawn = tag === "svg" || parent instanceof SVGElement;
  const element = isDrawn ? document.createElementNS(document.querySelector("svg").namespaceURI, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const start = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const end = (text, most) => (text.length > most ? "…" + text.slice(1 - most) : text);

// A shape in up to three short lines, broken after its commas.
function wrapped(shape) {
  const lines = [];
  for (const part of shape.split(/(?<=,) /)) {
    if (lines.length && (lines.at(-1).length + part.length < 32 || lines.length === 3)) lines.push(`${lines.pop()} ${part}`);
    else lines.push(part);
  }
  return lines.map((line) => start(line, 36));
}

// Links nodes to each other, with a box for each input and output, and for each value of an enclosing graph.
function connect(source) {
  const [types, constants] = [source.types, source.constants].map((own) => new Map(Object.entries(own)));
  const box = (op, name, inputs, outputs) => ({ op, name, inputs, outputs, attributes: [], links: [], isEnd: true });
  const outputs = source.outputs.map((name) => box("output", name, [name], []));
  const isFolded = (node) => !showsSizes.checked && node.formulas && !node.outputs.some((name) => source.outputs.includes(name));
  const [folded, shown] = [true, false].map((side) => source.nodes.filter((node) => Boolean(isFolded(node)) === side));
  for (const node of folded) node.outputs.forEach((name, at) => constants.set(name, node.formulas[at]));
  const nodes = [...source.inputs.map((name) => box("input", name, [], [name])), ...shown, ...outputs];
  const [makers, readers] = [new Map(), new Map()];
  for (const node of nodes) node.outputs.forEach((name) => makers.set(name, node));
  for (const node of [...nodes]) {
    node.edges = [...new Set(node.inputs)].filter((name) => name && !constants.has(name));
    for (const name of node.edges) {
      if (!makers.has(name)) makers.set(name, nodes[nodes.push({ ...box("outer value", name, [], [name]), edges: [] }) - 1]);
      if (!readers.has(name)) readers.set(name, []);
      readers.get(name).push(node);
    }
  }
  return { types, constants, makers, readers, nodes, folded };
}

// The file's order, but with what reads nothing just before its first reader, and each output just after its node.
function order({ nodes, makers, readers }) {
  const placed = new Set();
  const isOutput = (node) => node.isEnd && node.op === "output";
  for (const node of nodes.filter((own) => own.edges.length && !isOutput(own))) {
    const sources = node.edges.map((name) => makers.get(name)).filter((own) => !own.edges.length);
    const outputs = node.outputs.flatMap((name) => readers.get(name) ?? []).filter(isOutput);
    [...sources, node, ...outputs].forEach((own) => placed.add(own));
  }
  return [...new Set([...placed, ...nodes])];
}

function cut(nodes, { makers }) {
  nodes.forEach((node, place) => (node.place = node.reach = place));
  for (const node of nodes) for (const name of node.edges) makers.get(name).reach = Math.max(makers.get(name).reach, node.place);
  // How many nodes before each place are read at or after it.
  const crossing = new Array(nodes.length + 2).fill(0);
  for (const node of nodes) crossing[node.place + 1]++, crossing[node.reach + 1]--;
  nodes.forEach((_, place) => (crossing[place + 1] += crossing[place]));
  const sections = [];
  for (let first = 0, next; first < nodes.length; first = next) {
    next = Math.min(nodes.length, first + SECTION.most);
    for (let place = next; next < nodes.length && place >= first + SECTION.least; place--) {
      if (crossing[place] < crossing[next]) next = place;
    }
    const section = { nodes: nodes.slice(first, next) };
    section.nodes.forEach((node) => (node.section = section));
    sections.push(section);
  }
  return sections;
}

function linesOf(node) {
  if (node.isEnd) return [end(node.name, 40), node.op];
  const constants = node.inputs.filter((name) => graph.constants.has(name));
  return [start(node.op, 40), ...constants.slice(0, 3).flatMap((name) => wrapped(graph.constants.get(name)))];
}

function layOut(section) {
  const layout = new dagre.graphlib.Graph({ multigraph: true });
  layout.setGraph({ nodesep: 16, ranksep: 18, edgesep: 10, marginx: 20, marginy: 14 });
  const sized = (lines) => ({ lines, width: CHARACTER * Math.max(...lines.map((own) => own.length)) + 14, height: LINE * lines.length + 8 });
  const edge = (from, to, name) => {
    const type = graph.types.get(name) ?? "";
    const label = sized(wrapped(type.replace(/^float32\[(?!])/, "[")));
    layout.setEdge(from, to, { ...label, type, labelpos: "c", height: label.height - 8 }, `e${layout.edgeCount()}`);
  };
  for (const node of section.nodes) layout.setNode(`n${node.place}`, { ...sized(linesOf(node)), node });
  for (const node of section.nodes) {
    for (const name of node.edges.slice(0, MOST_EDGES)) {
      const maker = graph.makers.get(name);
      const id = maker.section === section ? `n${maker.place}` : `from ${name}`;
      if (!layout.hasNode(id)) layout.setNode(id, { ...sized([`↑ ${end(name, 36)}`]), target: maker });
      edge(id, `n${node.place}`, name);
    }
    for (const name of node.outputs.slice(0, MOST_EDGES)) {
      const target = graph.readers.get(name)?.find((reader) => reader.section !== section);
      if (!target) continue;
      layout.setNode(`to ${name}`, { ...sized([`↓ ${end(name, 36)}`]), target });
      edge(`n${node.place}`, `to ${name}`, name);
    }
  }
  dagre.layout(layout);
  return layout;
}

// A line through the points, with its corners rounded.
function curve([first, ...rest]) {
  const last = rest.pop();
  const bends = rest.map((point, at) => {
    const next = rest[at + 1] ?? last;
    return `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  });
  return `M${first.x} ${first.y}${bends.join("")}L${last.x} ${last.y}`;
}

function draw(section) {
  if (section.svg) return;
  const layout = layOut(section);
  const { width, height } = layout.graph();
  const svg = (section.svg = add(section.element, "svg", { width, height }));
  section.element.style.height = "";
  const edges = layout.edges().map((id) => layout.edge(id));
  for (const edge of edges) add(svg, "path", { class: "edge", d: curve(edge.points) });
  for (const { x, y, height, lines, type } of edges) {
    const label = add(svg, "g", { class: "shape" });
    lines.forEach((line, row) => add(label, "text", { x, y: y - height / 2 + LINE * row + 11 }, line));
    add(label, "title", {}, type);
  }
  for (const { x, y, width, height, lines, node, target } of layout.nodes().map((id) => layout.node(id))) {
    const box = add(svg, "g", { class: node ? "box" : "box link", transform: `translate(${x} ${y - height / 2})` });
    add(box, "rect", { x: -width / 2, width, height, rx: node?.isEnd || target ? 11 : 3 });
    lines.forEach((line, row) => add(box, "text", { y: LINE * (row + 1) + 1 }, line));
    box.onclick = () => (node ? choose(node) : reveal(target));
    if (!node) continue;
    node.box = box;
    box.classList.toggle("found", node.isFound === true);
    box.style.setProperty("--tint", TINTS.find(([pattern]) => pattern.test(node.op))?.[1] ?? "#888");
  }
}

const watcher = new IntersectionObserver(
  (entries) => entries.filter((own) => own.isIntersecting).forEach((own) => draw(own.target.section)),
  { root: view, rootMargin: "600px" },
);

function reveal(node) {
  // Its neighbours are drawn now, so that they do not move it later.
  const at = graph.sections.indexOf(node.section);
  graph.sections.slice(Math.max(0, at - 1), at + 2).forEach(draw);
  node.box.scrollIntoView({ block: "center", inline: "center" });
  choose(node);
}

function choose(node) {
  chosen?.box.classList.remove("chosen");
  (chosen = node).box.classList.add("chosen");
  details.replaceChildren();
  add(details, "h2", {}, node.op);
  add(details, "p", {}, node.name);
  const jump = (parent, text, target) => (add(parent, "button", {}, text).onclick = () => reveal(target));
  const list = (title, items, fill) => {
    if (items.length) add(details, "h3", {}, title);
    items.forEach((item) => fill(add(details, "p"), item));
  };
  list("Graphs", node.links, (row, [name, index]) => (add(row, "button", {}, name).onclick = () => show(index)));
  list("Attributes", node.attributes, (row, [name, value]) => (row.append(name), add(row, "small", {}, value)));
  list("Inputs", node.inputs.filter(Boolean), (row, name) => {
    graph.makers.has(name) ? jump(row, name, graph.makers.get(name)) : row.append(name);
    add(row, "small", {}, graph.constants.get(name) ?? graph.types.get(name));
  });
  list("Outputs", node.outputs.filter(Boolean), (row, name) => {
    row.append(name);
    add(row, "small", {}, graph.types.get(name));
    for (const reader of graph.readers.get(name) ?? []) jump(add(row, "div"), `→ ${reader.op} ${reader.name}`, reader);
  });
}

function find() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const node of [...graph.ordered, ...graph.folded]) {
    const constants = node.inputs.filter((name) => graph.constants.has(name));
    const types = node.outputs.map((name) => graph.types.get(name));
    node.text ??= [node.op, node.name, node.outputs, constants, types].flat().join("\n").toLowerCase();
    node.isFound = words.length > 0 && words.every((word) => node.text.includes(word));
    node.box?.classList.toggle("found", node.isFound);
  }
  [found, cursor] = [graph.ordered.filter((node) => node.isFound), -1];
  count.textContent = words.length ? `${found.length} found` : `${graph.size} nodes`;
  details.replaceChildren();
  if (!words.length) add(details, "p", {}, "Click a node for its details. Shapes without a type are float32. A dashed box leads to another part of the graph.");
  const hidden = graph.folded.filter((node) => node.isFound).length;
  if (hidden) add(add(details, "p"), "button", {}, `Show the shape arithmetic, where ${hidden} more are found`).onclick = () => showsSizes.click();
  for (const node of found.slice(0, 200)) {
    const row = add(details, "p");
    add(row, "button", {}, `${node.op} ${node.name || node.outputs[0]}`).onclick = () => reveal(node);
    add(row, "small", {}, graph.types.get(node.outputs[0]));
  }
}

function show(index) {
  const source = model.graphs[index];
  graph = connect({ ...source, nodes: source.nodes.map((node) => ({ ...node })) });
  [graph.ordered, graph.size, chosen, chooser.value] = [order(graph), source.nodes.length, null, index];
  graph.sections = cut(graph.ordered, graph);
  watcher.disconnect();
  sheet.replaceChildren();
  for (const section of graph.sections) {
    section.element = Object.assign(add(sheet, "div"), { section });
    section.element.style.height = `${40 * section.nodes.length}px`;
    watcher.observe(section.element);
  }
  find();
  if (!graph.sections.length) return;
  draw(graph.sections[0]);
  graph.ordered[0].box.scrollIntoView({ inline: "center" });
  view.scrollTop = 0;
}

function zoomBy(factor) {
  const next = Math.min(3, Math.max(0.1, zoom * factor));
  const [x, y] = [view.scrollLeft + view.clientWidth / 2, view.scrollTop + view.clientHeight / 2];
  sheet.style.zoom = next;
  view.scrollTo((x * next) / zoom - view.clientWidth / 2, (y * next) / zoom - view.clientHeight / 2);
  zoom = next;
}

search.oninput = find;
search.onkeydown = (event) => {
  if (event.key !== "Enter" || !found.length) return;
  cursor = (event.shiftKey ? Math.max(cursor, 0) - 1 + found.length : cursor + 1) % found.length;
  count.textContent = `${cursor + 1} of ${found.length}`;
  reveal(found[cursor]);
};
document.onkeydown = (event) => {
  if (event.key === "/" && event.target !== search) event.preventDefault(), search.select();
};
view.onpointermove = (event) => event.buttons === 1 && view.scrollBy(-event.movementX, -event.movementY);
view.onwheel = (event) => event.ctrlKey && (event.preventDefault(), zoomBy(event.deltaY < 0 ? 1.1 : 1 / 1.1));
document.getElementById("smaller").onclick = () => zoomBy(0.8);
document.getElementById("larger").onclick = () => zoomBy(1.25);
chooser.onchange = showsSizes.onchange = () => show(Number(chooser.value));

document.title = document.getElementById("title").textContent = model.title;
model.graphs.forEach((own, index) => add(chooser, "option", { value: index }, own.title));
chooser.hidden = model.graphs.length === 1;
show(0);
