"""Detect the format of a source and dispatch to its parser."""

import io
import re
import zlib

import numpy as np

from prefilter.inputs import atoms, dat, foldcomp, foldseek, plddt, streams, structures
from prefilter.inputs.encoding import strip_byte_order_mark
from prefilter.inputs.first_model import read_first_model
from prefilter.inputs.parsed import ParsedChain, ParsedFile
from prefilter.inputs.protein import Protein
from prefilter.inputs.source import ASTRAL_MULTI_CHAIN_NAME, Source, strip_extensions

_MAGIC_BYTES = 16
_ASTRAL_LABEL = re.compile(rb"REMARK  99 ASTRAL SCOPe?-sccs: +([a-z](?:\.\d+){3})")
_ASTRAL_HEADER_BYTES = 2**12
_LABELED_TITLE = re.compile(r"SCOPe ([a-z](?:\.\d+){3})(?: |$)")


def read_content(source: Source, index_directory: str | None = None) -> tuple[bytes, int]:
    """Read the part of a source that is parsed: all of it, except the later models of PDB and mmCIF text.

    Args:
        source: The file, archive member or database record.
        index_directory: The directory with the seek indexes of gzipped archives, if any.

    Returns:
        That part, and the CRC-32 of the whole decompressed source.

    Raises:
        InputError: The source cannot be read.
    """
    if source.is_record:
        data = source.read_bytes()
        is_binary = source.container == "foldseek" or data.startswith(foldcomp.MAGIC)
        return data if is_binary else read_first_model(io.BytesIO(data)), zlib.crc32(data)
    with source.open_stream(index_directory) as unscanned_stream:
        stream, checksum = streams.scan_stream(unscanned_stream)
        head = strip_byte_order_mark(stream.read(_MAGIC_BYTES))
        stream.seek(0)
        if head.startswith((foldcomp.MAGIC, dat.MAGIC)):
            return strip_byte_order_mark(stream.read()), checksum
        return read_first_model(stream), checksum


def parse_source(data: bytes, source: Source) -> ParsedFile:
    """Parse the protein chains of a source.

    Args:
        data: The source's content, from `read_content`.
        source: Supplies the container and file name. Chains have B-factors only if the file is a predicted model.

    Raises:
        ValueError: `data` cannot be parsed or contains no protein.
    """
    if source.container == "foldseek":
        return foldseek.parse_record(data, source.member)
    if data.startswith(dat.MAGIC):
        return dat.parse_dat(data)
    file_name = strip_extensions(source.file_name)
    if data.startswith(foldcomp.MAGIC):
        chain_name, chain, text = foldcomp.parse_backbone(_split_records(data, source))
        title = structures.parse_title(text)
        is_predicted = plddt.is_predicted(text, file_name, strip_extensions(title))
        chains = {chain_name: chain if is_predicted else chain._replace(b_factors=None)}
    else:
        text = data
        proteins, title = _parse_proteins(text, source)
        is_predicted = plddt.is_predicted(text, file_name, strip_extensions(title))
        chains = {name: _to_parsed_chain(protein, with_b_factors=is_predicted) for name, protein in proteins.items()}
    label = _ASTRAL_LABEL.search(text, 0, _ASTRAL_HEADER_BYTES)
    if label:
        for name, chain in chains.items():
            labeled_name = f"SCOPe {label[1].decode()} {chain.info.name or title}".rstrip()
            chains[name] = chain._replace(info=chain.info._replace(name=labeled_name))
    return ParsedFile(chains, title)


def extract_scope_label(description: str) -> str | None:
    """Return the SCOPe family that `parse_source` prepends to the description of an ASTRAL domain, if any."""
    match = _LABELED_TITLE.match(description)
    return match[1] if match else None


def extract_atoms(data: bytes, source: Source, chain_name: str, sequence: str, ca: np.ndarray) -> str:
    """Return all heavy atoms of the given residues as PDB text.

    A database stores the residues that were selected when it was built. If they are not all in the chain called
    `chain_name` by today's rules, they are sought in the whole model.

    Args:
        data: The source's content, from `read_content`.
        source: Supplies the container and file name.
        chain_name: The name of the chain within the source.
        sequence: One letter per residue.
        ca: The residues' C-alpha coordinates in Å, shape (residues, 3).

    Raises:
        ValueError: The source lacks one of the residues.
    """
    protein = None
    if data.startswith(foldcomp.MAGIC):
        data = b"END\n".join(map(foldcomp.decompress_record, _split_records(data, source)))
        atom_lines = data[data.find(b"ATOM      1 ") : data.rfind(b"\nTER") + 1]
        if not source.extra and atom_lines.count(b" CA ") == len(sequence):
            return atom_lines.decode("latin-1") + "END\n"  # A whole record is already in the requested form.
    else:
        chain = _parse_proteins(data, source)[0].get(chain_name)
        protein = chain and atoms.match_residues(chain, sequence, ca)
    protein = protein or atoms.match_residues(structures.parse_amino_acids(data), sequence, ca)
    if protein is None:
        raise ValueError(f"{source.path} does not contain the stored residues of the chain {chain_name!r}")
    return atoms.format_pdb(protein)


def _split_records(data: bytes, source: Source) -> list[bytes]:
    if source.container != "foldcomp":
        return [data]
    stream = io.BytesIO(data)
    return [stream.read(size) for _, size in source.record_ranges]


def _parse_proteins(text: bytes, source: Source) -> tuple[dict[str, Protein], str]:
    join_chains = not source.is_record and bool(ASTRAL_MULTI_CHAIN_NAME.fullmatch(strip_extensions(source.file_name)))
    return structures.parse_structure(text, join_chains=join_chains)


def _to_parsed_chain(protein: Protein, *, with_b_factors: bool) -> ParsedChain:
    insertions = "".join([residue.seqid.icode for residue in protein.residues])
    b_factors = np.array([residue["CA"][0].b_iso for residue in protein.residues]) if with_b_factors else None
    return ParsedChain(
        protein.sequence, protein.ca, protein.get_numbers(), insertions, b_factors, protein.error_message, protein.info
    )
