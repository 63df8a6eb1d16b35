"""Models that map chains to vectors, behind one interface. torch is imported only for a GPU or a language model."""

from pathlib import Path

from prefilter.embedders import head, precomputed, protein_vec
from prefilter.embedders.base import Embedder, SequenceEmbedder
from prefilter.embedders.esm import Esm2
from prefilter.embedders.graph import GraphEmbedder
from prefilter.embedders.weights import WEIGHTS_FILE, read_weights_metadata
from prefilter.errors import InputError
from prefilter.storage.files import StrPath

EMBEDDERS: dict[str, Embedder] = {"graph": GraphEmbedder(), "esm2": Esm2()}

__all__ = ["EMBEDDERS", "Embedder", "GraphEmbedder", "SequenceEmbedder", "open_embedder"]


def open_embedder(name: StrPath) -> Embedder:
    """Open the embedder that `--embedder` names.

    Args:
        name: A key of `EMBEDDERS`, in any case; or the path of the output of `train`, of a NumPy file of vectors, or
            of Protein-Vec's weights.

    Raises:
        InputError: There is no such embedder, or its files are damaged.
    """
    if isinstance(name, str) and name.lower() in EMBEDDERS:
        return EMBEDDERS[name.lower()]
    path = Path(name).expanduser().absolute()
    if not path.exists():
        raise InputError(
            name,
            f"no such embedder; give {', '.join(EMBEDDERS)}, the output of train, a file of vectors or Protein-Vec's"
            " folder",
        )
    embedder = _open_embedder_files(name, path)
    _ = embedder.fingerprint  # Rejects damaged files before any work, and saves the workers from hashing them.
    return embedder


def _open_embedder_files(name: StrPath, path: Path) -> Embedder:
    if path.suffix.lower() in precomputed.SUFFIXES:
        return precomputed.Precomputed(path)
    if (path / protein_vec.CHECKPOINT_FILE).exists():
        return protein_vec.ProteinVec(path)
    weights_path = path / WEIGHTS_FILE if path.is_dir() else path
    if not weights_path.exists():
        raise InputError(name, f"holds no {WEIGHTS_FILE}; if training was interrupted, run train again")
    metadata = read_weights_metadata(weights_path)
    if head.BASE_KEY not in metadata:
        return GraphEmbedder(str(path), weights_path)
    base = open_embedder(metadata[head.BASE_KEY])
    if not isinstance(base, SequenceEmbedder) or base.fingerprint != metadata["base_fingerprint"]:
        raise InputError(name, f"was trained on {metadata[head.BASE_KEY]}, which has changed since; run train again")
    return head.Head(weights_path, base)
