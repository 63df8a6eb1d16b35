// Decoding the stored chains and blocks. `side` is 0 for the query and 1 for the target.

const SIDES = ["query", "target"];

/** Inverts a delta encoding in which each value is relative to the one `stride` positions before it. */
function decodeDeltas(deltas, stride) {
  const values = [];
  for (const [index, delta] of deltas.entries()) values.push(delta + (values[index - stride] ?? 0));
  return values;
}

/** Returns the author's number and insertion code of each residue. */
function decodeLabels(chain) {
  return decodeDeltas(chain.numbers, 1).map((number, index) => `${number}${(chain.insertions[index] ?? "").trim()}`);
}

const formatSite = ({ letter, label }) => `${letter}${label}`;

/** Returns the hit's blocks, each a query start, a target start and a length, split where the query's index jumps back. */
function splitCollinearBlocks({ blocks }) {
  const parts = [];
  for (let offset = 0; offset < blocks.length; offset += 3) {
    if (!offset || blocks[offset] < blocks[offset - 3]) parts.push([]);
    parts.at(-1).push(blocks.slice(offset, offset + 3));
  }
  return parts;
}

/** Returns the query index and the target index of each aligned pair. */
function listAlignedPairs(hit) {
  return splitCollinearBlocks(hit).flat().flatMap(([queryStart, targetStart, length]) =>
    Array.from({ length }, (_, step) => [queryStart + step, targetStart + step]));
}

/** Returns whether the page has the superposition and the target's residues of `hit`. */
const hasStructure = (hit) => Boolean(hit?.rotation && hit.lali);

const getSiteIndices = (query) => new Set(query.sites.map(({ index }) => index).filter((index) => index !== null));
