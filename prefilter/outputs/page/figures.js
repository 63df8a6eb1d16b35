// The funnel, the Z curve, the coverage bars and the task timeline.

const STAGE_COLORS = ["#2b6cb0", "#dd6b20", "#2f855a", "#805ad5", "#d69e2e", "#319795", "#c53030", "#718096"];
const LANE_HEIGHT = 18;

/** Returns a label, a count and a bar for each step. */
function createFunnel(steps) {
  const maxCount = Math.max(1, ...steps.map(([, count]) => count));
  return steps.flatMap(([label, count]) => [
    createHtml("span", {}, label),
    createHtml("b", {}, formatCount(count)),
    createHtml("i", { style: `width:${(100 * count) / maxCount}%` }),
  ]);
}

/** Returns at most seven round values from 0 to `maximum`. */
function computeTicks(maximum) {
  const magnitude = 10 ** Math.floor(Math.log10(maximum / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((candidate) => maximum / candidate <= 6);
  return Array.from({ length: Math.floor(maximum / step) + 1 }, (_, index) => Number((index * step).toPrecision(6)));
}

/** Plots `points`, each a rank and its Z, with a line at `elbow` unless that is null. */
function createZCurve(points, elbow) {
  if (!points.length) return "";
  const maxRank = Math.max(points.at(-1)[0], 5);
  const maxZ = Math.max(points[0][1], 5);
  const toX = (rank) => 36 + (370 * rank) / maxRank;
  const toY = (z) => 128 - (118 * Math.max(z, 0)) / maxZ;
  const createRule = (z, style) => createSvg("line", { x1: toX(0), x2: toX(maxRank), y1: toY(z), y2: toY(z), ...style });
  const createLabel = (x, y, anchor, text) => createSvg("text", { x, y, "text-anchor": anchor }, text);
  const polyline = points.map(([rank, z]) => `${toX(rank)},${toY(z)}`).join(" ");
  const figure = createSvg("svg", { viewBox: "0 0 420 160", role: "img", "aria-label": "Z by rank" },
    ...computeTicks(maxZ).flatMap((z) => [createRule(z, { stroke: "#e8edf3" }), createLabel(30, toY(z) + 4, "end", z)]),
    ...computeTicks(maxRank).map((rank) => createLabel(toX(rank), 142, "middle", formatCount(rank))),
    createLabel(220, 157, "middle", "Rank"),
    createLabel(0, 72, "start", "Z"),
    createSvg("polyline", { points: polyline, fill: "none", stroke: COLORS.query, "stroke-width": 2 }),
    ...points.slice(0, 30).map(([rank, z]) => createSvg("circle", { cx: toX(rank), cy: toY(z), r: 2, fill: COLORS.query })));
  if (elbow !== null) {
    figure.append(
      createRule(elbow, { stroke: COLORS.target, "stroke-dasharray": "4 3" }),
      createLabel(toX(maxRank), toY(elbow) - 4, "end", `elbow, Z ${elbow.toFixed(1)}`));
  }
  return figure;
}

/** Draws the aligned residues of a chain of `length` residues. `blocks` is flat: query start, target start, length. */
function createCoverageBar(blocks, side, length) {
  const bar = createSvg("svg", { viewBox: `0 0 ${length} 1`, preserveAspectRatio: "none", fill: COLORS[SIDES[side]] });
  for (let offset = 0; offset < blocks.length; offset += 3) {
    bar.append(createSvg("rect", { x: blocks[offset + side], width: blocks[offset + 2], height: 1 }));
  }
  return bar;
}

function showTimeline({ lanes, laneCount, taskCount, seconds }) {
  if (!taskCount) {
    setContent("timeline-caption", "No task is on record.");
    return;
  }
  const removeLevel = (stage) => stage.split(",")[0];
  const stages = [...new Set(lanes.flatMap(([, bars]) => bars.map(([stage]) => removeLevel(stage))))];
  const getColor = (stage) => STAGE_COLORS[stages.indexOf(removeLevel(stage)) % STAGE_COLORS.length];
  const duration = Math.max(seconds, 0.1);
  const toX = (time) => 130 + (1040 * time) / duration;
  const height = LANE_HEIGHT * lanes.length;
  const createBar = ([stage, start, end, count], y) => createSvg("rect",
    { x: toX(start), y, width: Math.max(toX(end) - toX(start) - 0.5, 0.5), height: 14, fill: getColor(stage) },
    createSvg("title", {}, `${stage}: ${formatCount(count)} in ${(end - start).toFixed(2)} s`));
  setContent("timeline", createSvg("svg",
    { viewBox: `0 0 1200 ${height + 16}`, role: "img", "aria-label": "Tasks by worker and time" },
    ...lanes.flatMap(([worker, bars], index) => [
      createSvg("text", { y: LANE_HEIGHT * index + 11 }, worker.slice(-20)),
      ...bars.map((bar) => createBar(bar, LANE_HEIGHT * index)),
    ]),
    ...computeTicks(duration).map((time) =>
      createSvg("text", { x: toX(time), y: height + 12, "text-anchor": "middle" }, `${formatCount(time)} s`))));
  setContent("timeline-caption",
    ...stages.map((stage) => createLegendEntry({ label: stage, color: getColor(stage) })),
    `${formatCount(taskCount)} tasks, with long pauses shortened.`,
    laneCount > lanes.length ? ` ${lanes.length} of ${formatCount(laneCount)} workers are shown; trace.tsv has all.` : "");
}
