#!/usr/bin/env bash
# Prints data/catalog/ordinary.txt: the packages that some much-used sets install, and that bring no GPU code.
# Needs uv and jq.   Usage: tools/release/measure-ordinary.sh KERNELFIT
set -euo pipefail
export KERNELFIT=$1
sets=(
  "whisperx faster-whisper librosa"
  "transformers accelerate datasets diffusers peft timm einops sentencepiece gradio"
  "numpy scipy pandas matplotlib scikit-learn scikit-image opencv-python h5py lmdb tensorboard wandb pytest"
  "jax flax tensorflow onnx"
)

measure() {
  local report
  report=$("$KERNELFIT" check "$1" --no-deps --measure --gpu A100 --python 3.12 --platform linux --json) || true
  # A build without CUDA of a GPU package has another finding, and is left out.
  if jq -e '.verdict == "no-cuda" and any(.findings[]; .code == "no-gpu-code")' <<<"$report" >/dev/null; then
    echo "${1/==/ }"
  fi
}
export -f measure

# Each line is NAME==VERSION, and then "# via" with the packages that require it.
graph=$(
  for names in "${sets[@]}"; do
    tr ' ' '\n' <<<"$names" | uv pip compile -q --python-version 3.12 --annotation-style line --no-header -
  done
)
# torch's own packages gain and lose GPU code from one release to the next, so they are always read.
measured=$(cut -d' ' -f1 <<<"$graph" | grep -Ev '^(nvidia-|cuda-|torch)' | sort -t= -k1,1 -u | xargs -P 4 -I{} bash -c 'measure {}' | sort)

echo "# Common packages that hold no GPU code and require none that does, each with the release that was read."
echo "# Made by tools/release/measure-ordinary.sh."
previous=
while [ "$measured" != "$previous" ]; do
  previous=$measured
  users=$(awk -F'[=, ]+' 'NR == FNR { plain[$1]; next } !($1 in plain) { for (i = 5; i <= NF; i++) print $i }' <(echo "$measured") - <<<"$graph")
  measured=$(awk 'NR == FNR { gone[$1]; next } !($1 in gone)' <(echo "$users") - <<<"$measured")
done
echo "$measured"
