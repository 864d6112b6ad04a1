// Draws the chart that `chart.rs` laid out. Text enters the page only through `textContent`.
"use strict";

const byId = id => document.getElementById(id);
const chart = JSON.parse(byId("data").textContent);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

document.title = byId("title").textContent = chart.title;
byId("headline").textContent = chart.headline;
byId("report").textContent = chart.report.join("\n");

const MARGIN = 12;
const ARCS = 46;
const THINNEST = 12;
// A long report scrolls, and leaves the room to the lanes.
const spare = innerHeight - THINNEST * chart.lanes.length - 110;
document.querySelector("header").style.maxHeight = `${clamp(spare, 110, innerHeight * 0.45)}px`;
const laneHeight = clamp(
  Math.floor((document.querySelector("main").clientHeight - 20) / chart.lanes.length), THINNEST, 64);
const textSize = clamp(laneHeight - 3, 10, 12);
const letter = textSize * 0.61;
const barHeight = clamp(laneHeight - 2, 10, 20);
const height = laneHeight * chart.lanes.length;
const y = lane => (lane + 0.5) * laneHeight;
const inCycle = new Set(chart.cycle);
let columnWidth;
let longBars = [];
const x = column => MARGIN + column * columnWidth;

function add(parent, tag, attributes, text) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

function choose(element, details) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  element.classList.add("chosen");
  byId("details").textContent = details.join("\n");
}

// A group that shows `details` when it is clicked.
function item(parent, classes, details) {
  const group = add(parent, "g", { class: `item ${classes}` });
  group.addEventListener("click", () => choose(group, details));
  return group;
}

function shorten(text, width) {
  const room = Math.floor(width / letter);
  return text.length <= room ? text : room < 3 ? "" : `${text.slice(0, room - 1)}…`;
}

function clear(id, width) {
  const svg = byId(id);
  svg.replaceChildren();
  Object.assign(svg.style, { width: `${width}px`, height: `${height}px` });
  svg.style.setProperty("--text", `${textSize}px`);
  chart.lanes.forEach((_, lane) => band(svg, lane, `stripe ${inCycle.has(lane) ? "cycle" : lane % 2 ? "odd" : ""}`));
  return svg;
}

function band(parent, lane, classes) {
  add(parent, "rect", { class: classes, y: lane * laneHeight, width: "100%", height: laneHeight });
}

// `path` ends at `tip`, heading at `angle`.
function arrow(group, path, [tipX, tipY], angle, size) {
  add(group, "path", { class: "reach", d: path });
  add(group, "path", { class: "shaft", d: path });
  const transform = `translate(${tipX} ${tipY}) rotate(${angle * 180 / Math.PI})`;
  add(group, "path", { class: "head", d: `M1 0l${-size} ${size / 2.6}v${-size / 1.3}z`, transform });
}

function drawNames() {
  const longest = key => Math.max(...chart.lanes.map(lane => String(lane[key]).length));
  const [rankWidth, hostWidth] = [5 + longest("rank"), Math.min(longest("host"), 14)].map(n => n * letter);
  const svg = clear("names", 2 * MARGIN + rankWidth + hostWidth + 6);
  chart.lanes.forEach(({ rank, host, details }, lane) => {
    const group = item(svg, `name ${inCycle.has(lane) ? "cycle" : ""}`, details);
    band(group, lane, "target");
    add(group, "text", { x: MARGIN + 4, y: y(lane) }, `rank ${rank}`);
    if (host === chart.lanes[lane - 1]?.host) return;
    add(group, "text", { class: "host", x: MARGIN + rankWidth + 10, y: y(lane) }, shorten(host, hostWidth + 1));
  });
}

function drawEndings() {
  const longest = Math.max(...chart.lanes.map(lane => lane.ending.length));
  const room = Math.min((longest + 1) * letter, innerWidth * 0.42);
  const svg = clear("endings", ARCS + room + MARGIN);
  chart.lanes.forEach(({ ending, waits, details }, lane) => {
    const group = item(svg, `ending ${inCycle.has(lane) ? "cycle" : ""}`, details);
    band(group, lane, "target");
    add(group, "text", { class: waits ? "" : "quiet", x: ARCS, y: y(lane) }, shorten(ending, room));
  });
  chart.cycle.forEach((from, at) => {
    const to = chart.cycle[(at + 1) % chart.cycle.length];
    // Arcs that lead up swing wider, so the two of a pair stay apart.
    const [swing, gap] = to > from ? [24, barHeight / 4] : [ARCS + 4, -barHeight / 4];
    const [start, end] = to > from ? [y(from) + gap, y(to) - gap] : [y(from) - gap, y(to) + gap];
    const words = `rank ${chart.lanes[from].rank} waits for rank ${chart.lanes[to].rank}`;
    const group = item(svg, "waits", [words, ...chart.lanes[from].details]);
    arrow(group, `M2 ${start}C${swing} ${start} ${swing} ${end} 6 ${end}`, [2, end], Math.PI, barHeight / 2 + 1);
  });
}

function drawCall(svg, width, { lane, start, end, name, details }) {
  const state = end !== null ? "" : inCycle.has(lane) ? "cycle" : "waiting";
  const group = item(svg, `call ${state}`, details);
  const length = Math.max((end === null ? width : x(end) - 3) - x(start), 1);
  add(group, "rect", { x: x(start), y: y(lane) - barHeight / 2, width: length, height: barHeight, rx: 3 });
  const label = shorten(name, length - 2);
  if (!label) return;
  const text = add(group, "text", { x: x(start) + 4, y: y(lane) }, label);
  const slack = length - label.length * letter - 8;
  if (slack > 100) longBars.push({ text, least: x(start), most: x(start) + slack });
}

// A call that began out of view still shows its name.
function slideLabels() {
  const edge = byId("scroller").scrollLeft;
  for (const { text, least, most } of longBars) text.setAttribute("x", clamp(edge, least, most) + 4);
}

function drawMessage(svg, { from, to, sent, received, collective, lost, details }) {
  const group = item(svg, lost ? "lost" : collective ? "collective" : "message", details);
  const edge = Math.sign(to - from || -1) * barHeight / 2;
  const [startX, startY, endX] = [x(sent), y(from) + edge, x(received)];
  const size = collective ? 5 : clamp(laneHeight / 2, 6, 9);
  if (from === to) {
    const path = `M${startX} ${startY}Q${(startX + endX) / 2} ${startY - laneHeight / 2} ${endX} ${startY}`;
    return arrow(group, path, [endX, startY], Math.atan2(laneHeight, endX - startX), size);
  }
  // Between thin neighbouring lanes there is no gap to draw in.
  const inset = laneHeight - barHeight < 8 ? edge : 0;
  const [top, tip] = [startY - inset, y(to) - edge + inset];
  arrow(group, `M${startX} ${top}L${endX} ${tip}`, [endX, tip], Math.atan2(tip - top, endX - startX), size);
}

const SHAPES = { fault: "M0 -8L8 0L0 8L-8 0z", down: "M-6 -5H6L0 6z", up: "M-6 5H6L0 -6z" };

function drawMark(svg, { lane, column, kind, name, details }) {
  const group = item(svg, `mark ${kind === "fault" ? "fault" : "link"}`, details);
  const above = laneHeight >= 44 ? barHeight / 2 + 7 : 0;
  add(group, "path", { d: SHAPES[kind], transform: `translate(${x(column)} ${y(lane) - above})` });
  add(group, "title", {}, name);
}

function drawLanes() {
  const width = Math.max(x(chart.columns), byId("scroller").clientWidth);
  const svg = clear("lanes", width);
  longBars = [];
  for (const call of chart.calls) drawCall(svg, width, call);
  const weight = message => 2 * message.lost - message.collective;
  for (const message of [...chart.messages].sort((a, b) => weight(a) - weight(b))) drawMessage(svg, message);
  for (const mark of chart.marks) drawMark(svg, mark);
}

const widthToFit = () => (byId("scroller").clientWidth - MARGIN - 1) / Math.max(chart.columns, 1);

// Keeps the right edge in place, since that is where a run ends.
function zoom(factor) {
  const scroller = byId("scroller");
  const edge = (scroller.scrollLeft + scroller.clientWidth) / scroller.scrollWidth;
  columnWidth = clamp(columnWidth * factor, Math.min(widthToFit(), 16), 120);
  drawLanes();
  scroller.scrollLeft = edge * scroller.scrollWidth - scroller.clientWidth;
  slideLabels();
}

function showNextMark() {
  const marks = [...document.querySelectorAll("#lanes .mark")];
  const next = marks[(marks.indexOf(document.querySelector(".chosen")) + 1) % marks.length];
  next.scrollIntoView({ block: "nearest", inline: "center" });
  next.dispatchEvent(new Event("click"));
}

function draw() {
  drawNames();
  drawEndings();
  columnWidth = clamp(widthToFit(), 16, 60);
  drawLanes();
  byId("scroller").scrollLeft = byId("scroller").scrollWidth;
  slideLabels();
}

byId("zoom-in").addEventListener("click", () => zoom(1.5));
byId("zoom-out").addEventListener("click", () => zoom(1 / 1.5));
byId("next-mark").addEventListener("click", showNextMark);
byId("next-mark").hidden = chart.marks.length === 0;
byId("scale").textContent += chart.left_out;
byId("scroller").addEventListener("scroll", slideLabels);
addEventListener("resize", draw);
draw();
