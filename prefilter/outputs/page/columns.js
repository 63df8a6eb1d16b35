// The columns and numeric filters of the hit table, and its cells.

const COLUMNS = [
  { key: "rank", label: "No.", ascending: true },
  { key: "target", label: "Target", isText: true, ascending: true },
  { key: "z", label: "Z", help: "DALI's Z-score; bold above the elbow", decimals: 1 },
  { key: "rmsd", label: "RMSD", help: "Of the aligned C-alpha atoms, in Å", decimals: 1, ascending: true },
  { key: "lali", label: "Aligned", help: "Aligned residue pairs" },
  { key: "target_length", label: "Length", help: "Residues in the target" },
  { key: "identity", label: "%id", help: "Identical residues among the aligned" },
  { key: "tm_score", label: "TM", help: "TM-score of the alignment, normalized by the query's length", decimals: 2 },
  { key: "lddt", label: "lDDT", help: "Fraction of local distances preserved among the aligned residues", decimals: 2, isHidden: true },
  { key: "target_plddt", label: "pLDDT", help: "Mean pLDDT of the target's aligned residues" },
  { key: "p_superfamily", label: "P(sf)", help: "Probability of sharing a SCOPe superfamily", decimals: 2 },
  { key: "p_fold", label: "P(fold)", help: "Probability of sharing a SCOPe fold", decimals: 2, isHidden: true },
  { key: "site_residues", sortKey: "sites_conserved", label: "Sites", help: "The target's residue at each site", isText: true },
  { key: "queryStart", label: "On the query", help: "The query's aligned residues", side: 0, isText: true, ascending: true },
  { key: "targetStart", label: "On the target", help: "The target's aligned residues", side: 1, isText: true, ascending: true },
  { key: "organism", label: "Organism", isText: true, ascending: true, isHidden: true },
  { key: "path", label: "Path", help: "The hits through which this one was found", isText: true, ascending: true, isHidden: true },
];

/** Each is a lower bound on a column, or an upper bound if `isMaximum`. */
const NUMERIC_FILTERS = [
  { key: "z", label: "Z", step: 1 },
  { key: "rmsd", label: "RMSD", step: 0.5, isMaximum: true },
  { key: "lali", label: "Aligned", step: 10 },
  { key: "identity", label: "%id", step: 5 },
  { key: "qcov", label: "Query coverage", step: 0.1, max: 1 },
  { key: "tcov", label: "Target coverage", step: 0.1, max: 1 },
  { key: "tm_score", label: "TM", step: 0.1, max: 1 },
  { key: "lddt", label: "lDDT", step: 0.1, max: 1 },
  { key: "target_plddt", label: "pLDDT", step: 10, max: 100 },
  { key: "p_superfamily", label: "P(sf)", step: 0.1, max: 1 },
  { key: "sites_conserved", label: "Sites conserved", step: 1 },
];

/** The notes under a target's id. */
const NOTES = [
  { help: "The query's own structure", format: (hit) => hit.identical && "copy" },
  { help: "Dropped by the filters, and found by the audit", format: (hit) => hit.from_audit && "audit" },
  { help: "Outside the guarantee", format: (hit) => !hit.covered && "not covered" },
  { help: "A further match in the same target", format: (hit) => hit.alignment_number > 1 && `match ${hit.alignment_number}` },
  { help: "A circular permutation of the query", format: (hit) => splitCollinearBlocks(hit).length > 1 && "permuted" },
];

const VISIBLE_METADATA_COUNT = 2;
const REDUNDANT_METADATA = ["protein_names", "organism_id"]; // UniProt's, which fill the name and the organism.

/** Returns a column for each of the database's metadata columns, which have a `name`, a `key` and `isText`. */
function createMetadataColumns(metadata) {
  const visible = metadata.filter(({ name }) => !REDUNDANT_METADATA.includes(name)).slice(0, VISIBLE_METADATA_COUNT);
  return metadata.map((column) =>
    ({ ...column, label: column.name, ascending: column.isText, isExact: true, step: "any", isHidden: !visible.includes(column) }));
}

/** Returns the hit at `index` of `query`, whose `rows` are stored by column. */
function decodeHit(query, index) {
  const hit = { query: query.id, query_length: query.chain.sequence.length, rank: index + 1, ...query.details[index] };
  for (const name in query.rows) hit[name] = query.rows[name][index];
  hit.qcov = Number((hit.lali / hit.query_length).toFixed(3));
  hit.tcov = Number((hit.lali / hit.target_length).toFixed(3));
  [hit.queryStart, hit.targetStart] = hit.blocks;
  if (hit.description === hit.target) hit.description = "";
  return hit;
}

/** Returns those of `columns` in which some of `hits` has a value. */
const dropEmptyColumns = (columns, hits) => columns.filter(({ key }) => hits.some((hit) => (hit[key] ?? "") !== ""));

/** Returns the description and the organism of a hit or a chain, where known. */
const formatName = ({ description, organism }) => [description, organism].filter(Boolean).join(" · ");

function createHeaderCell({ label, isText, help }) {
  return createHtml("th", { class: isText ? "text" : "", title: help ?? "" }, label);
}

/** `sites` are those of the hit's query. */
function createHitCell(hit, { key, isText, isExact, side, decimals = 0 }, sites) {
  const value = hit[key] ?? "";
  if (side !== undefined) {
    const length = side ? hit.target_length : hit.query_length;
    const title = `${formatCount(hit.lali)} of ${formatCount(length)} residues (${(hit.lali / length).toFixed(2)})`;
    return createHtml("td", { class: `${SIDES[side]}-coverage`, title }, createCoverageBar(hit.blocks, side, length));
  }
  if (key === "site_residues") {
    return createHtml("td", { class: "text sequence" }, ...[...value].map((letter, index) =>
      createHtml("span", { class: letter === sites[index].letter ? "site" : "", title: formatSite(sites[index]) }, letter)));
  }
  if (!isText) return isExact ? createHtml("td", {}, value) : createHtml("td", { class: key }, hit[key]?.toFixed(decimals) ?? "");
  const cell = createHtml("td", { class: "text", title: value }, value);
  if (key !== "target") return cell;
  const name = formatName(hit);
  const notes = NOTES.filter(({ format }) => format(hit)).map(({ help, format }) => createHtml("span", { title: help }, `${format(hit)}\u2003`));
  if (name) cell.append(createHtml("div", { class: "caption", title: name }, name));
  if (notes.length) cell.append(createHtml("div", { class: "note" }, ...notes));
  return cell;
}
