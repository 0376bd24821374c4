#!/usr/bin/env bash
# Unpacks nvcc 11.8, 12.9 and 13 into a folder, without root, and prints the variables that name them.
# Needs Debian 12, micromamba, pip and g++-11.   Usage: eval "$(tools/e2e/toolkits.sh FOLDER)"
set -euo pipefail
folder=$(realpath -m "$1") helper=$(realpath "$(dirname "$0")/../../src/make/build/toolchain.sh")
mkdir -p "$folder"
cd "$folder"

sh "$helper" once cu11.done cuda_from_debian "$folder/cu11" bookworm \
  nvidia-cuda-toolkit nvidia-cuda-dev libcudart11.0 libthrust-dev libcub-dev libcu++-dev >&2
[ -d cu12 ] || micromamba create -q -y -p "$folder/cu12" -c conda-forge cuda-version=12.9 \
  cuda-nvcc-impl cuda-nvcc-tools cuda-cudart-dev cuda-cuobjdump libnvjitlink >&2
[ -d cu13 ] || pip install -q --no-compile --target cu13 \
  'nvidia-cuda-nvcc==13.5.*' nvidia-cuda-cuobjdump nvidia-nvjitlink nvidia-cuda-cccl >&2

# This nvcc accepts no gcc after 11.
cat >nvcc11 <<WRAPPER
#!/bin/sh
exec "$folder/cu11/bin/nvcc" -ccbin g++-11 "\$@"
WRAPPER
chmod +x nvcc11

printf 'export %s=%q\n' \
  NVCC11 "$folder/nvcc11" NVCC12 "$folder/cu12/bin/nvcc" NVCC13 "$folder/cu13/nvidia/cu13/bin/nvcc" \
  CUOBJDUMP11 "$folder/cu11/bin/cuobjdump" CUOBJDUMP13 "$folder/cu13/nvidia/cu13/bin/cuobjdump" \
  NVJITLINK12 "$folder/cu12/lib/libnvJitLink.so.12" NVJITLINK13 "$folder/cu13/nvidia/cu13/lib/libnvJitLink.so.13"
