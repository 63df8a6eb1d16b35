// The panel of one hit: its scores and its alignment. `chains` is the query and the target, indexed by `side`.

const ALIGNMENT_WIDTH = 60;

/** Returns the columns of collinear `blocks`, each with a residue index or null for both sides. */
function listAlignmentColumns(blocks) {
  const columns = [];
  let ends = blocks[0].slice(0, 2);
  for (const [queryStart, targetStart, length] of blocks) {
    const starts = [queryStart, targetStart];
    const gapWidth = Math.max(queryStart - ends[0], targetStart - ends[1]);
    for (let step = -gapWidth; step < length; step++) {
      columns.push({ isAligned: step >= 0, indices: starts.map((start, side) => (start + step < ends[side] ? null : start + step)) });
    }
    ends = starts.map((start) => start + length);
  }
  return columns;
}

/** Returns the nodes of the alignment, in paragraphs of five lines. */
function createAlignment(hit, chains, siteIndices) {
  const labels = chains.map(decodeLabels);
  const margin = " ".repeat(13);
  const createParagraph = (columns) => {
    const [query, target] = chains.map((chain, side) => {
      const indices = columns.map((column) => column.indices[side]);
      const letters = indices.map((index, offset) =>
        (index === null ? "-" : columns[offset].isAligned ? chain.sequence[index] : chain.sequence[index].toLowerCase()));
      const states = indices.map((index) => (index === null ? " " : chain.secondary[index]));
      const residues = indices.filter((index) => index !== null);
      const [first, last] = [residues[0], residues.at(-1)].map((index) => labels[side][index] ?? "");
      const isSite = (offset) => siteIndices.has(columns[offset].indices[0]) && (columns[offset].isAligned || !side);
      return {
        letters,
        stateLine: [margin, ...createRuns(states, (offset) => states[offset]), "\n"],
        letterLine: [
          createHtml("span", { class: SIDES[side] }, side ? "Target" : "Query "),
          `${first.padStart(6)} `, ...createRuns(letters, (offset) => (isSite(offset) ? "site" : "")), ` ${last}\n`,
        ],
      };
    });
    const marks = query.letters.map((letter, index) => (letter === target.letters[index] && /[A-WYZ]/.test(letter) ? "|" : " "));
    return [...query.stateLine, ...query.letterLine, `${margin}${marks.join("")}\n`, ...target.letterLine, ...target.stateLine, "\n"];
  };
  return splitCollinearBlocks(hit).map(listAlignmentColumns).flatMap((columns) =>
    Array.from({ length: Math.ceil(columns.length / ALIGNMENT_WIDTH) }, (_, line) =>
      createParagraph(columns.slice(line * ALIGNMENT_WIDTH, (line + 1) * ALIGNMENT_WIDTH))).flat());
}

function formatPairCaption(hit, target) {
  const labels = decodeLabels(target);
  const pairs = listAlignedPairs(hit);
  return [
    `Z ${hit.z.toFixed(1)}, RMSD ${hit.rmsd.toFixed(2)} Å over ${formatCount(hit.lali)} pairs,`,
    `within residues ${labels[pairs[0][1]]} to ${labels[pairs.at(-1)[1]]} of the target.`,
    hit.target_unit_ranges && `Z is that of the units ${hit.query_unit_ranges} and ${hit.target_unit_ranges},`
      + ` with ${hit.unit_rmsd.toFixed(2)} Å over ${formatCount(hit.unit_lali)} pairs.`,
  ].filter(Boolean).join(" ");
}

/** Fills the pair panel with `hit` of `query`, or hides it if `hit` is undefined. */
function showPair(query, hit, targets) {
  getElement("pair").hidden = !hit;
  if (!hit) return;
  setContent("pair-name", createHtml("span", { class: "target" }, hit.target), ...createLinks(hit.target));
  setContent("pair-description", formatName(hit));
  getElement("pair-views").hidden = !hasStructure(hit);
  if (!hit.lali) {
    setContent("pair-caption", "No alignment was found.");
  } else if (!hasStructure(hit)) {
    setContent("pair-caption", "This hit's alignment is in hits.parquet, and dali-prefilter export writes its superposition.");
  } else {
    const target = targets.get(hit.target);
    setContent("pair-caption", formatPairCaption(hit, target));
    setContent("alignment", ...createAlignment(hit, [query.chain, target], getSiteIndices(query)));
  }
}
