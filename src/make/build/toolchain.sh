#!/bin/sh
# Fetches and arranges toolchains without root. Called as: sh toolchain.sh FUNCTION ARGUMENTS...
# Functions that fill a folder take it first, and start it afresh. Downloads wait in FOLDER.parts until it is whole.
set -eu

nvidia=${KERNELFIT_NVIDIA_MIRROR:-https://developer.download.nvidia.com/compute/cuda}

fail() {
  echo "error: $*" >&2
  exit 1
}

afresh() {
  rm -rf "$1"
  mkdir -p "$1" "$1.parts"
}

# once MARKER COMMAND...
once() {
  marker=$1
  shift
  mkdir -p "$(dirname "$marker")"
  exec 9>>"$marker.lock"
  flock 9 2>/dev/null || true
  [ ! -e "$marker" ] || return 0
  "$@"
  : >"$marker"
}

# fetch URL SHA256 FILE: resumes a download, and keeps it only if the hash matches. "-" is an unknown hash.
fetch() {
  [ ! -e "$3" ] || return 0
  get="curl --fail --location --silent --show-error --retry 3 --retry-max-time 120 --connect-timeout 30 --speed-limit 1 --speed-time 60"
  $get --continue-at - --output "$3.part" "$1" || $get --output "$3.part" "$1"
  if [ "$2" != - ] && [ "$(sha256sum <"$3.part" | cut -d' ' -f1)" != "$2" ]; then
    rm "$3.part"
    fail "$(basename "$1") does not have the expected SHA-256, $2"
  fi
  mv "$3.part" "$3"
}

# Gives a toolkit the names that build systems look for: lib64, and libraries without a version.
tidy() {
  [ -e "$1/lib64" ] || ln -s lib "$1/lib64"
  for library in "$1"/lib64/*.so.*; do
    [ -e "${library%.so.*}.so" ] || [ ! -e "$library" ] || ln -s "$(basename "$library")" "${library%.so.*}.so"
  done
  rm -rf "$1.parts"
}

# from_conda FOLDER SPEC...
from_conda() {
  folder=$1
  shift
  conda=$(command -v micromamba || command -v mamba || command -v conda) || fail "no micromamba, mamba or conda on PATH"
  rm -rf "$folder"
  "$conda" create --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
}

# from_wheels FOLDER PYTHON PIP_ARGUMENT...
from_wheels() {
  folder=$1 python=$2
  shift 2
  afresh "$folder"
  rm -rf "$folder.parts"
  "$python" -m pip install --quiet --no-compile --only-binary :all: --target "$folder.parts" "$@"
  for part in "$folder.parts"/nvidia/*/; do cp -Rlf "$part." "$folder"; done
  tidy "$folder"
}

# mkl_from_wheels FOLDER PYTHON RELEASE
mkl_from_wheels() {
  rm -rf "$1"
  "$2" -m pip install --quiet --no-deps --only-binary :all: --ignore-installed --prefix "$1" "mkl-static==$3" "mkl-include==$3"
  # These archives need each other, and a linker reads each only once unless they form a group.
  mv "$1/lib/libmkl_core.a" "$1/lib/libmkl_core_objects.a"
  echo 'GROUP ( libmkl_intel_lp64.a libmkl_gnu_thread.a libmkl_core_objects.a )' >"$1/lib/libmkl_core.a"
}

# from_archives FOLDER RELEASE COMPONENT...: a component that this release lacks is passed over.
from_archives() {
  folder=$1 release=$2
  shift 2
  afresh "$folder"
  platform=linux-$(uname -m | sed s/aarch64/sbsa/)
  fetch "$nvidia/redist/redistrib_$release.json" - "$folder.parts/list"
  for component; do
    entry=$(tr -d ' \t\r\n' <"$folder.parts/list" | tr '{' '\n' | grep "\"relative_path\":\"$component/$platform/") || continue
    path=$(echo "$entry" | sed 's/.*"relative_path":"\([^"]*\)".*/\1/')
    fetch "$nvidia/redist/$path" "$(echo "$entry" | sed 's/.*"sha256":"\([^"]*\)".*/\1/')" "$folder.parts/$component"
    tar -xf "$folder.parts/$component" -C "$folder" --strip-components 1 --no-same-owner --exclude '*_static_nocallback.a'
  done
  [ -x "$folder/bin/nvcc" ] || { rm "$folder.parts/list" && fail "NVIDIA's list for $release names no nvcc for $platform"; }
  tidy "$folder"
}

# from_runfile FOLDER PATH SHA256: the toolkit alone, never the driver.
from_runfile() {
  afresh "$1"
  # The installer crashes if it cannot write this file, whose place is fixed.
  log=/tmp/cuda-installer.log
  [ ! -e $log ] || [ -w $log ] || rm -f $log || fail "NVIDIA's installer must write $log, which belongs to another user"
  fetch "$nvidia/$2" "$3" "$1.parts/installer"
  sh "$1.parts/installer" --silent --override --toolkit --no-man-page "--installpath=$1" "--tmpdir=$1.parts"
  [ -x "$1/bin/nvcc" ] || fail "NVIDIA's installer left no nvcc; its log is $log"
  rm -f $log
  tidy "$1"
}

# debian_packages FOLDER SUITE PACKAGE...: downloads from this machine's mirror, with lists of its own.
debian_packages() {
  parts=$1.parts suite=$2
  afresh "$1"
  shift 2
  mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/$suite/InRelease'.*|\1|p" | head -n 1)
  [ -n "$mirror" ] || fail "apt knows no mirror of Debian $suite"
  mkdir -p "$parts/lists/partial" "$parts/cache/archives/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main non-free" >"$parts/sources.list"
  private_apt update
  (cd "$parts" && private_apt download "$@")
}

private_apt() {
  apt-get -q -o "Dir::Etc::sourcelist=$parts/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::State::lists=$parts/lists" \
    -o "Dir::Cache=$parts/cache" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" "$@"
}

# Links that lead out of the unpacked packages are meant for this machine's own files.
mend_links() {
  root=$(cd "$1" && pwd -P)
  find "$root" -type l | while read -r link; do
    target=$(readlink "$link")
    case $target in /*) [ ! -e "$root$target" ] || ln -sfnr "$root$target" "$link" ;; esac
    [ -e "$link" ] || { target=$(realpath -m "$link") && ln -sfn "${target#"$root"}" "$link"; }
  done
}

# gcc_from_debian FOLDER SUITE MAJOR
gcc_from_debian() {
  debian_packages "$1" "$2" "g++-$3" "gcc-$3" "cpp-$3" "libgcc-$3-dev" "libstdc++-$3-dev"
  for package in "$1.parts"/*.deb; do dpkg -x "$package" "$1"; done
  mend_links "$1"
  mkdir "$1/bin"
  ln -s "../usr/bin/g++-$3" "$1/bin/g++"
  ln -s "../usr/bin/gcc-$3" "$1/bin/gcc"
  rm -r "$1.parts"
}

# gcc_from_conda FOLDER MAJOR GLIBC
gcc_from_conda() {
  platform=linux-$(uname -m | sed s/x86_64/64/)
  from_conda "$1" "gxx_$platform=$2" "sysroot_$platform=$3"
  for name in gcc g++; do
    [ -e "$1/bin/$name" ] || ln -s "$(basename "$(find "$1/bin" -name "*-linux-gnu-$name" | sort | head -n 1)")" "$1/bin/$name"
  done
}

# cuda_from_debian FOLDER SUITE PACKAGE...: Debian spreads the toolkit over /usr, and this gathers it again.
cuda_from_debian() {
  folder=$1
  debian_packages "$@"
  for package in "$folder.parts"/*.deb; do
    dpkg --fsys-tarfile "$package" | tar -x -C "$folder" --no-same-owner --wildcards --exclude 'libnpp*.a' --exclude 'libcu[bfrs]*.a'
  done
  mend_links "$folder"
  cd "$folder"
  private=usr/lib/nvidia-cuda-toolkit
  mkdir -p bin nvvm/bin
  rm usr/bin/nvcc
  mv usr/bin/* $private/bin/nvcc $private/bin/crt bin
  mv $private/bin/cicc nvvm/bin
  mv $private/libdevice nvvm
  ln -s usr/include include
  ln -s "usr/lib/$(uname -m)-linux-gnu" lib64
  cat >bin/nvcc.profile <<'PROFILE'
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/nvvm/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
PROFILE
  tidy "$folder"
}

quoted() {
  for word; do printf "'%s' " "$(printf %s "$word" | sed "s/'/'\\\\''/g")"; done
}

# wrapper FILE COMMAND...
wrapper() {
  file=$1
  shift
  printf '#!/bin/sh\nexec %s"$@"\n' "$(quoted "$@")" >"$file"
  chmod +x "$file"
}

# arrange FOLDER CUDA GCC G++ CCACHE FLAGS: a CUDA_HOME whose compilers are fixed to these choices.
arrange() {
  rm -rf "$1"
  mkdir -p "$1/bin"
  cache=$(command -v "$5") || cache=$(command -v env)
  for name in include lib64 lib nvvm extras; do
    for found in "$2"/targets/*/"${name%64}" "$2/$name" "$2/${name%64}"; do
      [ -e "$1/$name" ] || [ ! -d "$found" ] || ln -s "$found" "$1/$name"
    done
  done
  for name in ptxas fatbinary nvlink cuobjdump nvdisasm nvprune bin2c crt; do
    [ ! -e "$2/bin/$name" ] || ln -s "$2/bin/$name" "$1/bin/$name"
  done
  for name in gcc cc; do wrapper "$1/bin/$name" /bin/sh "$0" compile "$cache" "$3"; done
  for name in g++ c++; do wrapper "$1/bin/$name" /bin/sh "$0" compile "$cache" "$4"; done
  wrapper "$1/bin/nvcc" /bin/sh "$0" nvcc_for "$1" "$cache" "$2/bin/nvcc" "$4" "$6"
}

# python_headers WORK PYTHON: writes a file that includes Python.h, which WORK/include then leads to.
python_headers() {
  headers=$("$2" -c 'import sysconfig; print(sysconfig.get_paths()["include"])')
  rm -rf "$1/include"
  mkdir -p "$1/include"
  [ -z "$headers" ] || [ -e "$headers/Python.h" ] || fail "Python.h: No such file or directory"
  # Debian keeps pyconfig.h in a folder that only its own gcc searches.
  system=$(uname -m)-linux-gnu
  if [ -d "$(dirname "$headers")/$system/$(basename "$headers")" ]; then
    mkdir "$1/include/$system"
    ln -s "$(dirname "$headers")/$system/$(basename "$headers")" "$1/include/$system"
  fi
  # Python 3.8 finds its own folder only on the include path. Up to 3.8 it includes crypt.h without using it, and
  # conda's compilers have none.
  [ ! -d "$headers/cpython" ] || ln -s "$headers/cpython" "$1/include/cpython"
  printf '#if __has_include_next(<crypt.h>)\n#include_next <crypt.h>\n#endif\n' >"$1/include/crypt.h"
  echo "#include \"$headers/Python.h\"" >"$1/probe.cpp"
}

# compile CCACHE COMPILER ARGUMENT...: for a torch extension, with our headers first and a standard that torch accepts.
compile() {
  cache=$1 compiler=$2 wanted=${KERNELFIT_BUILD_STANDARD:-}
  shift 2
  [ -z "$wanted" ] || for word; do
    shift
    # It may be a word of its own after -std, or one of a list after -Xcompiler.
    case $word in
    c++?? | *-std=c++??* | *-std=gnu++??*)
      case $word in c++*) start=c++ ;; *-std=c++*) start=-std=c++ ;; *) start=-std=gnu++ ;; esac
      rest=${word#*"$start"}
      case $rest in 98* | 03* | 0x* | 11*) year=11 ;; 14* | 1y*) year=14 ;; 17* | 1z*) year=17 ;; *) year=$wanted ;; esac
      [ "$year" -ge "$wanted" ] || word=${word%%"$start"*}$start$wanted${rest#??}
      ;;
    esac
    set -- "$@" "$word"
  done
  exec "$cache" "$compiler" ${KERNELFIT_BUILD_HEADERS:+"-I$KERNELFIT_BUILD_HEADERS"} "$@"
}

# nvcc_for CUDA_HOME CCACHE NVCC G++ FLAGS ARGUMENT...: nvcc with our targets and host compiler in place of the project's.
nvcc_for() {
  home=$1 cache=$2 nvcc=$3 host=$4 flags=$5
  shift 5
  # CMake asks nvcc for its toolkit, and torch 2.1 refuses any answer but CUDA_HOME.
  if [ "$*" = "-v __cmake_determine_cuda" ]; then
    printf '#$ TOP=%s\n' "$home" >&2
    "$nvcc" -ccbin "$host" "$@" 2>&1 | grep -v '^#\$ TOP=' >&2
    exit 1
  fi
  general='' single='' special='' skip=''
  for word; do
    case $word in
    -ptx | --ptx | -cubin | --cubin | -optix-ir | --optix-ir) single=1 ;;
    -[DIUL]* | */*) ;;
    *sm_[0-9]*[af] | *sm_[0-9]*[af][],\"]* | *compute_[0-9]*[af]) special=1 ;;
    *sm_[0-9]* | *compute_[0-9]*) general=1 ;;
    esac
  done
  # One image was asked for, or a file is written for one GPU alone: the project knows best.
  if [ -n "$single" ] || { [ -n "$special" ] && [ -z "$general" ]; }; then flags=''; fi
  for word; do
    shift
    case $skip/${flags:+ours}/$word in
    1/*) skip='' ;;
    /*/-ccbin | /*/--compiler-bindir) skip=1 ;;
    /*/-ccbin=* | /*/--compiler-bindir=*) ;;
    /ours/-gencode | /ours/--generate-code | /ours/-arch | /ours/--gpu-architecture | /ours/-code | /ours/--gpu-code) skip=1 ;;
    /ours/-gencode=* | /ours/--generate-code=* | /ours/-arch=* | /ours/--gpu-architecture=* | /ours/-code=* | /ours/--gpu-code=*) ;;
    *) set -- "$@" "$word" ;;
    esac
  done
  # Old kernels count on these, which CUDA's and gcc's own headers once included.
  [ -z "${KERNELFIT_BUILD_HEADERS:-}" ] || set -- -include cfloat -include cstdint "$@"
  # shellcheck disable=SC2086 # The flags are several words.
  compile "$cache" "$nvcc" -ccbin "$host" -Wno-deprecated-gpu-targets $flags "$@"
}

# unpack FOLDER FILE_OR_URL SHA256: a source distribution.
unpack() {
  afresh "$1"
  case $2 in *://*) fetch "$2" "$3" "$1.parts/source" ;; *) cp "$2" "$1.parts/source" ;; esac
  mkdir -p "$1.parts/files"
  case $2 in *.zip) unzip -qo "$1.parts/source" -d "$1.parts/files" ;; *) tar -xf "$1.parts/source" -C "$1.parts/files" ;; esac
  cp -a "$1.parts"/files/*/. "$1"
  rm -r "$1.parts"
}

# copy_source FROM TO: without the products of earlier builds, which would pass for up to date.
copy_source() {
  tar -c -C "$1" --exclude ./build --exclude ./dist --exclude CMakeCache.txt --exclude CMakeFiles --exclude '*.o' . | tar -x -C "$2"
}

# jobs_for GB_PER_JOB
jobs_for() {
  megabytes=${SLURM_MEM_PER_NODE:-$(awk '/^MemAvailable/ { print int($2 / 1024) }' /proc/meminfo)}
  awk -v jobs=$((megabytes / 1024 / $1)) -v cores="$(nproc)" 'BEGIN { print (jobs < 1 ? 1 : jobs < cores ? jobs : cores) }'
}

# pack_cmake WORK NAME VERSION: makes a wheel of a CMake project where kernelfit itself is not at hand to do it.
pack_cmake() {
  tree=$1/wheel/files
  rm -rf "$1/wheel" "$1/installed"
  "$1/python/bin/python" -m pip install --quiet wheel
  "$1/python/bin/cmake" --install "$1/build"
  mkdir -p "$tree/$2-$3.dist-info" "$tree/$2-$3.data" "$1/installed" "$1/dist"
  cp -RL "$1/installed" "$tree/$2-$3.data/data"
  [ -n "$(ls "$1/installed")" ] || find "$1/build" -name CMakeFiles -prune -o -type f \( -perm -100 -o -name '*.a' \) -print |
    while read -r file; do
      case $file in *.so | *.so.* | *.a) place=lib ;; *) place=bin ;; esac
      install -D "$file" "$tree/$2-$3.data/data/$place/$(basename "$file")"
    done
  printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n' "$2" "$3" >"$tree/$2-$3.dist-info/METADATA"
  printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_%s\n' "$(uname -m)" >"$tree/$2-$3.dist-info/WHEEL"
  "$1/python/bin/python" -m wheel pack --dest-dir "$1/dist" "$tree"
}

# label WORK LABEL: likewise, labels the wheel in WORK/dist and puts it into WORK/wheel.
label() {
  python=$1/python/bin/python tree=$1/wheel/files
  rm -rf "$1/wheel"
  mkdir -p "$1/wheel"
  "$python" -m pip install --quiet wheel
  "$python" -m wheel unpack --dest "$1/wheel" "$1"/dist/*.whl
  mv "$1"/wheel/* "$tree"
  old=$(basename "$tree"/*.dist-info .dist-info)
  new=${old%%+*}+$2
  for kind in dist-info data; do
    [ "$old" = "$new" ] || [ ! -d "$tree/$old.$kind" ] || mv "$tree/$old.$kind" "$tree/$new.$kind"
  done
  sed -i "0,/^Version: .*/s//Version: ${new#*-}/" "$tree/$new.dist-info/METADATA"
  cp "$1/kernelfit.json" "$tree/$new.dist-info"
  "$python" -m wheel pack --dest-dir "$1/wheel" "$tree"
}

"$@"
