#!/usr/bin/env bash
# Unpacks nvcc 11.8, 12.9 and 13 into a folder, without root, and prints the variables that name them.
# Needs Debian 12, micromamba, pip and g++-11.   Usage: eval "$(tools/toolkits.sh FOLDER)"
set -euo pipefail
folder=$(realpath -m "$1")
mkdir -p "$folder"
cd "$folder"

if [ ! -x cu11/usr/bin/ptxas ]; then
  mkdir -p apt/lists/partial apt/cache/archives/partial debs cu11
  sed 's/^Components:.*/Components: main contrib non-free/' /etc/apt/sources.list.d/debian.sources >apt/non-free.sources
  apt=(apt-get -qq -o Dir::Etc::sourcelist=/dev/null -o "Dir::Etc::sourceparts=$folder/apt"
    -o "Dir::State::lists=$folder/apt/lists" -o "Dir::Cache=$folder/apt/cache")
  "${apt[@]}" update >&2
  (cd debs && "${apt[@]}" download nvidia-cuda-toolkit nvidia-cuda-dev >&2)
  dpkg --fsys-tarfile debs/nvidia-cuda-dev*.deb | tar -x -C cu11 --wildcards './usr/include/*' '*libcudadevrt.a'
  dpkg -x debs/nvidia-cuda-toolkit*.deb cu11
  rm -r debs
fi
[ -d cu12 ] || micromamba create -q -y -p "$folder/cu12" -c conda-forge cuda-version=12.9 \
  cuda-nvcc-impl cuda-nvcc-tools cuda-cudart-dev cuda-cuobjdump libnvjitlink >&2
[ -d cu13 ] || pip install -q --no-compile --target cu13 \
  'nvidia-cuda-nvcc==13.5.*' nvidia-cuda-cuobjdump nvidia-nvjitlink nvidia-cuda-cccl >&2

# Debian's nvcc expects to be installed under /usr.
private=$folder/cu11/usr/lib/nvidia-cuda-toolkit
cat >nvcc11 <<WRAPPER
#!/bin/sh
export PATH="$private/bin:$folder/cu11/usr/bin:\$PATH" NVVMIR_LIBRARY_DIR="$private/libdevice"
exec "$private/bin/nvcc" --dont-use-profile -ldir "$private/libdevice" -I "$folder/cu11/usr/include" \\
  -L "$folder/cu11/usr/lib/x86_64-linux-gnu" -ccbin g++-11 "\$@"
WRAPPER
chmod +x nvcc11

printf 'export %s=%q\n' \
  NVCC11 "$folder/nvcc11" NVCC12 "$folder/cu12/bin/nvcc" NVCC13 "$folder/cu13/nvidia/cu13/bin/nvcc" \
  CUOBJDUMP11 "$folder/cu11/usr/bin/cuobjdump" CUOBJDUMP13 "$folder/cu13/nvidia/cu13/bin/cuobjdump" \
  NVJITLINK12 "$folder/cu12/lib/libnvJitLink.so.12" NVJITLINK13 "$folder/cu13/nvidia/cu13/lib/libnvJitLink.so.13"
