#!/bin/sh
# Writes dat/ and foldseek/ into the folder given, with the programs in DALILITE_BIN and FOLDSEEK_BIN.
set -eu
demo=$(cd "$(dirname "$0")/../../../../prefilter/data/demo/targets" && pwd)
out=$(mkdir -p "$1" && cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
mkdir in dat
for name in d1lfma_ 1paa 2sdf_model1; do gzip -dc "$demo/$name.pdb.gz" > "in/$name.pdb"; done

if [ -n "${DALILITE_BIN:-}" ]; then
    "$DALILITE_BIN/import.pl" --pdbfile in/d1lfma_.pdb --pdbid 1lfm --dat dat --clean
    "$DALILITE_BIN/import.pl" --pdbfile in/2sdf_model1.pdb --pdbid 2sdf --dat dat --clean
    cp -r dat "$out"
fi

if [ -n "${FOLDSEEK_BIN:-}" ]; then
    # Two models of one structure.
    for model in 1 2; do printf 'MODEL     %4d\n' $model; grep '^ATOM' in/1paa.pdb; echo ENDMDL; done > in/nmr.pdb
    mkdir -p "$out/foldseek"
    "$FOLDSEEK_BIN" createdb in "$out/foldseek/steps" --threads 1
    "$FOLDSEEK_BIN" createdb in/d1lfma_.pdb "$out/foldseek/floats" --threads 1 --coord-store-mode 1
    rm "$out"/foldseek/floats_ss*
fi
