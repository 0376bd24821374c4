#!/usr/bin/env bash
# Runs `build` for real, from an empty cache, and has cuobjdump list what it made.
#   small     our CMake project with CUDA 13 from NVIDIA's wheels, directly and through --emit script; then
#             `retarget` on the result
#   projects  two torch extensions from the index, for a Tesla K40 and a GTX 1080 Ti, and our old-style one beside
#             each torch, the second time through --emit script. Needs Debian 12 and micromamba
set -euo pipefail
cd "$(dirname "$0")/../.."
[ -n "${KERNELFIT:-}" ] || cargo build --quiet
kernelfit=${KERNELFIT:-$PWD/target/debug/kernelfit} project=$PWD/tests/fixtures/project
old=$PWD/tests/fixtures/old-extension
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
  shared=(--set CMAKE_CUDA_RUNTIME_LIBRARY=Shared)
  "$kernelfit" build "$project" --gpu T4 --cuda 13.0 --ptx --env user "${shared[@]}" -o direct --json >built.json
  "$kernelfit" build "$project" --gpu T4 --cuda 13.0 --host-compiler "$(command -v g++)" "${shared[@]}" --emit script >script.sh
  KERNELFIT_OUTPUT=$work/scripted sh script.sh >script.log 2>&1 || { tail -n 30 script.log && return 1; }
  for wheel in direct/*.whl scripted/*.whl; do
    user/bin/pip install -q --force-reinstall "$wheel"
    ldd user/bin/doubler | grep "libcudart.* => $work/user/"
    [ "$(user/bin/doubler)" = launched ]
    holds "$cuobjdump" sm_75 user/bin/doubler
    "$kernelfit" check "$wheel" --gpu T4
  done

  # The program must grow to take the new machine code, and still start.
  "$kernelfit" retarget direct/*.whl --gpu 5090 --keep-all --env user -o retargeted
  user/bin/pip install -q --force-reinstall --no-deps retargeted/*.whl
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

# old_computes WHEEL: what stands in for the removed C++ gives the right numbers, as far as a CPU can show.
old_computes() {
  user/bin/pip install -q --force-reinstall --no-deps "$1"
  user/bin/python -I "$old/compute.py"
}

projects() {
  extension chamferdist==1.0.3 chamferdist "Tesla K40" sm_35 2.0.1
  "$kernelfit" build "$old" --gpu "Tesla K40" --env user -o old --json >built.json
  jq -e '.built.imported == ["old_style", "old_style._C"]' built.json
  old_computes old/*.whl

  extension torchsort==0.1.9 torchsort 1080ti sm_61 2.7.1
  "$kernelfit" build "$old" --gpu 1080ti --env user --host-compiler "$(command -v g++)" --emit script >script.sh
  KERNELFIT_OUTPUT=$work/scripted sh script.sh >script.log 2>&1 || { tail -n 30 script.log && return 1; }
  old_computes scripted/*.whl
  holds "$(jq -r .setup.folder built.json)/cuda/bin/cuobjdump" sm_61 user/lib/*/site-packages/old_style/*.so
}

case ${1:-} in
small) small ;;
projects) projects ;;
*) echo "usage: $0 small|projects" >&2 && exit 2 ;;
esac
