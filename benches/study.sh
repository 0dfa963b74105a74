#!/bin/sh
# The paper's study: study.sh HIGGS_CSV MEME_FOLDER OUT [flags for `grpp-gpu compare`, such as --dim 64].
# Run it again to go on after a stop. docs/results.md says where the data comes from.
set -eu
higgs=$1 meme=$2 out=$3
shift 3
models=grpp,grpp-paper,gbtpp,rmtpp,nhp,mhp,markov
grpp-gpu compare syn-10d --models $models --out "$out/syn-10d" "$@"
grpp-gpu compare syn-100d --models $models --out "$out/syn-100d" "$@"
grpp-gpu compare "$higgs" --models $models --out "$out/higgs" "$@"
grpp-gpu compare "$meme" --models $models,grpp-latent,grpp-wogp,grpp-woat --out "$out/meme" "$@"
# Its report has the true and the recovered matrix and graph.
grpp-gpu train syn-10d --out "$out/syn-10d-graph" --resume
