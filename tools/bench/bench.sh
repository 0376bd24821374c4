#!/usr/bin/env bash
# Times kernelfit beside its peers and prints the table of docs/benchmarks.md.
# Needs hyperfine, jq, zip, unzip, GNU time, Python 3.11 or later, the variables of tools/e2e/toolkits.sh, and 10 GB in FOLDER.
# The part `images` also needs umoci, skopeo and docker-registry, and `setup` a cloned repository in $REPOSITORY.
# Usage: tools/bench/bench.sh FOLDER [files|environment|resolve|remote|images|setup]...
set -euo pipefail
kernelfit=$(realpath "$(dirname "$0")/../../target/release/kernelfit")
mkdir -p "$1" && cd "$1"

wheel() {
  ls wheels/torch-"$1"-*.whl >/dev/null 2>&1 || python3 -m pip download -q --no-deps --only-binary :all: -d wheels \
    --python-version "$2" --platform manylinux1_x86_64 --platform manylinux_2_28_x86_64 "torch==$1" >&2
  echo wheels/torch-"$1"-*.whl
}
[ -d peers ] || { python3 -m venv peers && peers/bin/pip install -q cudabom cubloaty uv; }
# A run that may not write bytecode would make every import compile again.
unset PYTHONDONTWRITEBYTECODE
with_torch() {
  [ -d env216 ] || { peers/bin/uv venv -q --seed env216 && peers/bin/uv pip install -q -p env216 torch==2.16.0; }
  env216/bin/python -c "import torch, pip._internal.commands.install" 2>/dev/null
}

# The median of RUNS runs in seconds. A peer that takes longer than 30 seconds, or $limit, is stopped there.
# $prepare is run before each.
seconds() { hyperfine -N -i --runs "$1" --prepare "${prepare:-true}" --export-json time.json "timeout ${limit:-30} $2" >/dev/null 2>&1 && jq '.results[0].median' time.json; }
row() {
  local ours theirs memory
  eval "${prepare:-true}"
  memory=$({ eval "/usr/bin/time -f %M $kernelfit $2" 2>&1 >/dev/null || true; } | tail -1)
  ours=$(seconds "$3" "$kernelfit $2")
  theirs=$(seconds "$6" "$5")
  printf '| %s | %.3f s | %d MB | %s | %.2f s | %s |\n' "$1" "$ours" $((memory / 1024)) "$4" "$theirs" "$(jq -n "$(printf %.1e "$(jq -n "$theirs / $ours")") + 0")"
}

files() {
  with_torch
  old_wheel=$(wheel 1.3.1 3.7)
  new_wheel=$(wheel 2.16.0 3.12)
  [ -f torch/lib/libtorch.so ] || unzip -q "$old_wheel" torch/lib/libtorch.so
  new_library=$(echo env216/lib/*/site-packages/torch/lib/libtorch_cuda.so)
  cat torch/lib/libtorch.so "$new_library" "$old_wheel" "$new_wheel" >/dev/null
  row "inspect, 1.3.1" "inspect torch/lib/libtorch.so" 30 "cuobjdump 11.8" "$CUOBJDUMP11 -lelf -lptx torch/lib/libtorch.so" 1
  row "inspect, 2.16.0" "inspect $new_library" 30 "cuobjdump 13.5" "$CUOBJDUMP13 -lelf -lptx $new_library" 1
  for pair in "1.3.1 torch/lib/libtorch.so $CUOBJDUMP11" "2.16.0 $new_library $CUOBJDUMP13"; do
    read -r version library cuobjdump <<<"$pair"
    row "inspect, $version" "inspect $library" 30 cudabom "peers/bin/cudabom scan $library" 1
    PATH=$(dirname "$cuobjdump"):$PATH row "inspect, $version" "inspect $library" 30 cubloaty "peers/bin/cubloaty $library" 1
  done
  row "check, wheel 1.3.1" "--gpu T4 $old_wheel" 2 "unzip -tq" "unzip -tq $old_wheel" 2
  row "check, wheel 2.16.0" "--gpu T4 $new_wheel" 2 "unzip -tq" "unzip -tq $new_wheel" 2
  k80_wheel=$(wheel 1.13.1 3.10)
  limit=600 row "retarget, wheel 1.13.1" "retarget --gpu K40 -o out $k80_wheel" 1 "unzip, then zip" \
    "sh -c 'rm -rf unzipped again.zip && unzip -q $k80_wheel -d unzipped && zip -qr again.zip unzipped'" 1
}

environment() {
  with_torch
  row "check, environment" "--env env216 --gpu 4090" 10 "import torch" "env216/bin/python -c 'import torch'" 3
  row "fix --dry-run" "fix --dry-run --env env216 --gpu V100" 5 "import torch" "env216/bin/python -c 'import torch'" 3
  pip_import="env216/bin/python -c 'import pip._internal.commands.install'"
  row "check, catalogued" "--gpu K40 --python 3.7 torch==1.3.1" 30 "importing pip" "$pip_import" 10
  row "resolve" "resolve torch torchvision torchaudio --gpu 1080ti --python 3.12" 30 "importing pip" "$pip_import" 10
  row "resolve, no pick" "resolve torch --gpu K40 --python 3.12" 30 "importing pip" "$pip_import" 10
}

resolve() {
  for case in "vllm V100" "whisperx P40" "jax[cuda12] V100" "mujoco-warp 1080ti"; do
    read -r wanted gpu <<<"$case"
    question="resolve $wanted --gpu $gpu --python 3.11"
    eval "$kernelfit $question --format requirements --json" | jq -r .choice.command >answer.txt
    install="peers/bin/uv venv -q -p 3.11 cold/env && peers/bin/uv pip install -q --cache-dir cold/uv -p cold/env -r answer.txt"
    KERNELFIT_CACHE_DIR=cold prepare="rm -rf cold" limit=900 row "resolve $wanted, cold" "$question" 1 "uv pip install" "sh -c '$install'" 1
    peers/bin/uv pip compile -q --python-version 3.11 answer.txt >/dev/null
    row "resolve $wanted, warm" "$question" 5 "uv pip compile" "peers/bin/uv pip compile -q --python-version 3.11 answer.txt" 5
  done
}

remote() {
  for release in tensorflow==2.19.0 flashinfer-python==0.6.3; do
    KERNELFIT_CACHE_DIR=cold prepare="rm -rf cold" limit=600 row "check, remote $release" \
      "check $release --measure --no-deps --gpu T4 --python 3.12" 3 "pip download" \
      "peers/bin/pip download -q --no-cache-dir --no-deps -d cold $release" 3
  done
  # One library of 700 MB is replaced, and the package is imported.
  [ -d envtf ] || { python3 -m venv envtf && envtf/bin/pip install -q "tensorflow[and-cuda]==2.20.0"; }
  prepare="peers/bin/uv pip install -q -p envtf -U --no-deps nvidia-cudnn-cu12" limit=600 row "fix --yes" \
    "fix --yes --env envtf --gpu P40" 2 "pip install, then the import" \
    "sh -c 'envtf/bin/pip install -q --no-cache-dir nvidia-cudnn-cu12==9.10.2.21 && envtf/bin/python -c \"import tensorflow\"'" 2
}

images() {
  # Three layers of real wheels, and a second tag with a small one more.
  if [ ! -d layout ]; then
    umoci init --layout layout && umoci new --image layout:one
    for package in torch==2.0.1 nvidia-cublas-cu11 nvidia-cufft-cu11 torchvision==0.15.2; do
      [ "$package" != torchvision==0.15.2 ] || umoci tag --image layout:one base
      peers/bin/uv pip install -q --no-deps --target layer/usr/local/lib/python3.11/site-packages "$package"
      tar -cf layer.tar -C layer usr && umoci raw add-layer --image layout:one layer.tar
      rm -r layer layer.tar
    done
  fi
  jq -n --arg folder "$PWD/registry" '{version: 0.1, http: {addr: "127.0.0.1:5599"}, storage: {filesystem: {rootdirectory: $folder}}}' >registry.yml
  docker-registry serve registry.yml >registry.log 2>&1 &
  trap 'jobs -p | xargs -r kill' EXIT
  curl -s --retry 20 --retry-connrefused --retry-delay 1 -o /dev/null http://127.0.0.1:5599/v2/
  image=docker://127.0.0.1:5599/bench
  for tag in base one; do skopeo copy -q --dest-tls-verify=false "oci:layout:$tag" "$image:$tag"; done
  for place in oci:cold/copy docker-archive:cold/copy.tar; do
    KERNELFIT_CACHE_DIR=cold/cache prepare="sh -c 'rm -rf cold && mkdir cold'" limit=300 row "check, registry, cold" \
      "$image:base --gpu T4" 2 "skopeo copy to ${place%%:*}" "skopeo copy -q --src-tls-verify=false $image:base $place" 1
  done
  KERNELFIT_CACHE_DIR=cold/cache "$kernelfit" "$image:base" --gpu T4 >/dev/null || true
  mv cold/cache warm
  KERNELFIT_CACHE_DIR=cold/cache prepare="sh -c 'rm -rf cold && mkdir cold && cp -r warm cold/cache'" limit=300 row "check, registry, second tag" \
    "$image:one --gpu T4" 3 "skopeo copy to oci" "skopeo copy -q --src-tls-verify=false $image:one oci:cold/copy" 2
  rm -r warm
}

setup() {
  export PATH=$PWD/peers/bin:$PATH
  question="setup $REPOSITORY --gpu 5090 --env made"
  eval "$kernelfit $question --yes" >setup.log 2>&1
  cp made/pylock.toml .
  install="sh -c 'uv venv -q -p made/bin/python again && uv pip install -q -p again -r pylock.toml'"
  prepare="rm -rf again planned" limit=300 row "setup, the plan" "${question/made/planned} --dry-run" 3 "uv, installing its lock" "$install" 3
  prepare="rm -rf again planned" limit=300 row "setup, with the proof" "${question/made/planned} --yes" 2 "uv, installing its lock" "$install" 3
}

echo "| Work | kernelfit | Resident | Peer | Peer's time | Times faster |"
echo "|---|---|---|---|---|---|"
shift
[ $# -gt 0 ] || set -- files environment resolve remote images setup
for part in "$@"; do
  case $part in
  files) files ;;
  environment) environment ;;
  resolve) resolve ;;
  remote) remote ;;
  images) images ;;
  setup) setup ;;
  *) echo "no such part: $part" >&2 && exit 2 ;;
  esac
done
