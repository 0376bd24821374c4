#!/usr/bin/env bash
# Runs `build` for real, from an empty cache, and has cuobjdump list what it made.
#   small     our CMake project with CUDA 13 from NVIDIA's wheels, directly and through --emit script; then
#             `retarget` on the result
#   projects  two torch extensions from the index, for a Tesla K40 and a GTX 1080 Ti. Needs Debian 12 and micromamba
#   pytorch   Debian's PyTorch 1.13.1: its configure step and 20 of its .cu files. Needs Debian 12 and
#             `apt-get build-dep pytorch`
set -euo pipefail
cd "$(dirname "$0")/.."
[ -n "${KERNELFIT:-}" ] || cargo build --quiet
kernelfit=${KERNELFIT:-$PWD/target/debug/kernelfit} project=$PWD/tests/fixtures/project
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export KERNELFIT_CACHE_DIR=${KERNELFIT_CACHE_DIR:-$work/cache}

# holds CUOBJDUMP TARGET FILE...: every cubin is for that target.
holds() {
  found=$(for file in "${@:3}"; do "$1" --list-elf "$file" 2>/dev/null || true; done | grep -o 'sm_[0-9]*\.cubin' | sort -u)
  [ "$found" = "$2.cubin" ] || { echo "expected $2 in ${*:3}, found: $found" && return 1; }
}

small() {
  python3 -m venv user
  user/bin/pip install -q nvidia-cuda-cuobjdump
  cuobjdump=$(echo user/lib/*/site-packages/nvidia/cu13/bin/cuobjdump)
  "$kernelfit" build "$project" --gpu T4 --cuda 13.0 --ptx --env user -o direct --json >built.json
  "$kernelfit" build "$project" --gpu T4 --cuda 13.0 --host-compiler "$(command -v g++)" --emit script >script.sh
  KERNELFIT_OUTPUT=$work/scripted sh script.sh >script.log 2>&1 || { tail -n 30 script.log && return 1; }
  for wheel in direct/*.whl scripted/*.whl; do
    user/bin/pip install -q --no-deps --force-reinstall "$wheel"
    [ "$(user/bin/doubler)" = launched ]
    holds "$cuobjdump" sm_75 user/bin/doubler
    "$kernelfit" check "$wheel" --gpu T4
  done

  # The program must grow to take the new machine code, and still start.
  "$kernelfit" retarget direct/*.whl --gpu 5090 --keep-all --env user -o retargeted
  user/bin/pip install -q --no-deps --force-reinstall retargeted/*.whl
  [ "$(user/bin/doubler)" = launched ]
  "$cuobjdump" --list-elf user/bin/doubler | grep sm_120
}

# extension REQUIREMENT MODULE GPU TARGET TORCH
extension() {
  rm -rf user dist
  python3 -m venv user
  user/bin/pip install -q "torch==$5" 'numpy<2'
  "$kernelfit" build "$1" --gpu "$3" --env user --json >built.json
  PATH=$work/user/bin:$PATH sh -c "$(jq -r .built.install built.json)"
  user/bin/python -c "import torch, $2"
  mapfile -t libraries < <(find user/lib/*/site-packages/"$2" -name '*.so')
  holds "$(jq -r .setup.folder built.json)/cuda/bin/cuobjdump" "$4" "${libraries[@]}"
}

projects() {
  extension chamferdist==1.0.3 chamferdist "Tesla K40" sm_35 2.0.1
  extension torchsort==0.1.9 torchsort 1080ti sm_61 2.7.1
}

pytorch() {
  mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/bookworm/InRelease'.*|\1|p" | head -n 1)
  source=$KERNELFIT_CACHE_DIR/pytorch-1.13.1
  mkdir -p "$KERNELFIT_CACHE_DIR"
  [ -d "$source" ] || curl -fsSL "$mirror/pool/main/p/pytorch/pytorch_1.13.1%2bdfsg.orig.tar.xz" | tar -xJ -C "$KERNELFIT_CACHE_DIR"
  # Debian's source has no submodules. These two have no switch for the system's copy.
  printf 'add_library(fmt-header-only INTERFACE)\nadd_library(fmt::fmt-header-only ALIAS fmt-header-only)\n' >"$source/third_party/fmt/CMakeLists.txt"
  echo 'add_library(foxi_loader INTERFACE)' >"$source/third_party/foxi/CMakeLists.txt"
  mkdir -p "$source/third_party/flatbuffers/include"
  settings=(--set USE_SYSTEM_LIBS=1 --set USE_EXPERIMENTAL_CUDNN_V8_API=0 --set BUILD_CAFFE2=0)
  for part in FBGEMM KINETO MKLDNN NNPACK QNNPACK PYTORCH_QNNPACK XNNPACK ITT; do settings+=(--set "USE_$part=0"); done
  "$kernelfit" build "$source" --gpu "Tesla K40" --stop-after configure "${settings[@]}" --json >built.json || { jq .built built.json && return 1; }
  folder=$(jq -r .setup.folder built.json)
  eval "$(jq -r '.setup.variables | del(.PATH) | to_entries[] | "export \(.key)=\(.value | @sh)"' built.json)"
  export PATH=$folder/python/bin:$PATH
  cd "$folder/source/build"
  mapfile -t objects < <(ninja -t targets all | grep -oE '^caffe2/\S*/native/cuda/(Binary|Unary|Compare|Fill|Copy)\w*\.cu\.o' | sort | head -n 22)
  ninja "${objects[@]}" >"$folder/ninja.log" || { tail -n 30 "$folder/ninja.log" && return 1; }
  verified=0
  for object in "${objects[@]}"; do
    holds "$folder/cuda/bin/cuobjdump" sm_35 "$object"
    # A few files hold only source text, which torch compiles at run time.
    verdict=$("$kernelfit" check "$object" --gpu "Tesla K40" --json | jq -r .verdict) || true
    case $verdict in runs) verified=$((verified + 1)) ;; no-cuda) ;; *) echo "$object: $verdict" && return 1 ;; esac
  done
  echo "$verified of ${#objects[@]} objects have kernels, all for sm_35"
  [ "$verified" -ge 20 ]
}

case ${1:-} in
small) small ;;
projects) projects ;;
pytorch) pytorch ;;
*) echo "usage: $0 small|projects|pytorch" >&2 && exit 2 ;;
esac
