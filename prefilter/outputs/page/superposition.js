// The 3D view of a query with one or several of its hits.

const MAX_CA_DISTANCE = 4.3; // In Å. Consecutive C-alpha atoms that are further apart mark a chain break.
const HIT_COLORS = [COLORS.target, "#2f855a", "#805ad5", "#c53030", "#319795", "#d69e2e", "#975a16", "#7fb800", "#4a5568", "#00b5d8"];
const SITE_COLOR = "#ff2bd6";

/** The AlphaFold DB's confidence bands. */
const PLDDT_BANDS = [
  { minimum: 90, label: "pLDDT 90 or more", color: "#0053d6" },
  { minimum: 70, label: "70 to 89", color: "#65cbf3" },
  { minimum: 50, label: "50 to 69", color: "#ffdb13" },
  { minimum: 0, label: "under 50", color: "#ff7d45" },
  { minimum: -1, label: "unknown", color: "#b8c0ca" },
];

let viewer;

/** Returns `color` blended with white. */
function lightenColor(color) {
  const channels = color.match(/\w\w/g).map((digits) => Math.round(255 - 0.28 * (255 - parseInt(digits, 16))));
  return `#${channels.map((value) => value.toString(16)).join("")}`;
}

/** Returns the C-alpha positions of `chain` in Å: superposed on the query of `hit`, if that is given. */
function decodePositions(chain, hit, unitsPerAngstrom) {
  const coordinates = decodeDeltas(chain.ca, 3).map((value) => value / unitsPerAngstrom);
  const superpose = (position) => hit.translation.map((shift, row) =>
    position.reduce((sum, value, column) => sum + hit.rotation[3 * row + column] * value, shift));
  return Array.from(chain.sequence, (_, index) => {
    const position = coordinates.slice(3 * index, 3 * index + 3);
    return new $3Dmol.Vector3(...(hit ? superpose(position) : position));
  });
}

/**
 * Returns the atoms of `chain`, each with the properties that `getProperties` returns for its residue index.
 * A cartoon takes each residue's orientation from its O atom, so one is placed normal to the plane of the trace.
 */
function createAtoms(chain, positions, getProperties) {
  let breakCount = 0;
  return positions.flatMap((position, index) => {
    const center = Math.min(Math.max(index, 1), positions.length - 2);
    const [previous, current, next] = positions.slice(center - 1, center + 2);
    const normal = new $3Dmol.Vector3().crossVectors(current.clone().sub(previous), next.clone().sub(current)).normalize();
    const properties = getProperties(index);
    if (!properties || (index && position.distanceTo(positions[index - 1]) > MAX_CA_DISTANCE)) breakCount++;
    if (!properties) return [];
    const state = chain.secondary[index];
    const residue = {
      resn: "ALA",
      resi: index + 5 * breakCount,
      reschain: breakCount,
      chain: "A",
      ss: { H: "h", E: "s", L: "c" }[state],
      ssbegin: state !== "L" && state !== chain.secondary[index - 1],
      ssend: state !== "L" && state !== chain.secondary[index + 1],
      ...properties,
    };
    const createAtom = (atom, elem, { x, y, z }) => ({ ...residue, atom, elem, x, y, z });
    return [createAtom("CA", "C", position), createAtom("O", "O", normal.add(position))];
  });
}

class Superposition {
  constructor(targets, unitsPerAngstrom) {
    Object.assign(this, { targets, unitsPerAngstrom });
    for (const id of ["coloring", "show-unaligned", "superpose-selected"]) getElement(id).onchange = () => this.drawModels();
  }

  /** Shows `query` with `activeHit` and, if the user has asked for that, with `selectedHits` too. */
  showHits(query, activeHit, selectedHits) {
    const isSamePair = activeHit === this.activeHit;
    const isSameSelection = isSamePair && selectedHits.length === this.selectedHits?.length
      && selectedHits.every((hit, index) => hit === this.selectedHits[index]);
    Object.assign(this, { query, activeHit, selectedHits });
    if (hasStructure(activeHit) && (!isSamePair || (!isSameSelection && getElement("superpose-selected").checked))) {
      this.drawModels({ resetZoom: !isSamePair });
    }
  }

  drawModels({ resetZoom = false } = {}) {
    if (!viewer && !document.createElement("canvas").getContext("webgl2")) {
      setContent("viewer", "The 3D view needs WebGL, which this browser has turned off.");
      return;
    }
    const otherHits = getElement("superpose-selected").checked ? this.selectedHits.filter(hasStructure) : [];
    const requestedHits = [...new Set([this.activeHit, ...otherHits])];
    const hits = requestedHits.slice(0, HIT_COLORS.length);
    const pairLists = hits.map(listAlignedPairs);
    const siteIndices = getSiteIndices(this.query);
    const layers = [
      { label: this.query.id, chain: this.query.chain, color: COLORS.query, sites: siteIndices,
        aligned: new Set(pairLists.flat().map(([queryIndex]) => queryIndex)) },
      ...hits.map((hit, index) => ({
        hit, label: hit.target, chain: this.targets.get(hit.target), color: HIT_COLORS[index],
        aligned: new Set(pairLists[index].map(([, targetIndex]) => targetIndex)),
        sites: new Set(pairLists[index].filter(([queryIndex]) => siteIndices.has(queryIndex)).map(([, targetIndex]) => targetIndex)),
      })),
    ];
    viewer ??= $3Dmol.createViewer(getElement("viewer"), { backgroundColor: "white" });
    viewer.removeAllModels();
    for (const layer of layers) viewer.addModel().addAtoms(this.createLayerAtoms(layer));
    viewer.setStyle({}, { cartoon: { arrows: true, colorfunc: (atom) => atom.color } });
    viewer.addStyle({ atom: "CA", isSite: true }, { sphere: { radius: 1.3, color: SITE_COLOR } });
    if (resetZoom) viewer.zoomTo({ aligned: true }).zoom(1.3);
    viewer.render();
    const entries = getElement("coloring").value === "plddt" ? PLDDT_BANDS : layers;
    setContent("legend",
      ...[...entries, ...(siteIndices.size ? [{ label: "sites", color: SITE_COLOR }] : [])].map(createLegendEntry),
      requestedHits.length > hits.length ? `${hits.length} of ${requestedHits.length} hits are drawn.` : "");
  }

  createLayerAtoms({ chain, hit, color, aligned, sites }) {
    const isByPlddt = getElement("coloring").value === "plddt";
    const showsUnaligned = !hit || getElement("show-unaligned").checked;
    const unalignedColor = lightenColor(color);
    const getColor = (index) => {
      if (isByPlddt) return PLDDT_BANDS.find(({ minimum }) => (chain.plddt?.[index] ?? -1) >= minimum).color;
      return aligned.has(index) ? color : unalignedColor;
    };
    return createAtoms(chain, decodePositions(chain, hit, this.unitsPerAngstrom), (index) =>
      (showsUnaligned || aligned.has(index)) && { color: getColor(index), aligned: aligned.has(index), isSite: sites.has(index) });
  }
}
