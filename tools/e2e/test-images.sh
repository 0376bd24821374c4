#!/usr/bin/env bash
# Has umoci, skopeo and Apptainer make images around real wheels, and checks every form of them, also in a registry.
# Needs jq, pip, micromamba, and Debian's umoci, skopeo and docker-registry.   Usage: tools/e2e/test-images.sh [MORE_REQUIREMENTS...]
set -euo pipefail
cd "$(dirname "$0")/../.."
[ -n "${KERNELFIT:-}" ] || cargo build --quiet
kernelfit=${KERNELFIT:-$PWD/target/debug/kernelfit}
apptainer=${APPTAINER_PREFIX:-$PWD/target/apptainer}
[ -d "$apptainer" ] || micromamba create -q -y -p "$apptainer" -c conda-forge apptainer >/dev/null
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
cd "$work"
site=usr/local/lib/python3.10/site-packages

# layer REQUIREMENT...: the site-packages folder holds just these afterwards.
layer() {
  rm -rf bundle
  umoci unpack --rootless --image layout:latest bundle
  rm -rf "bundle/rootfs/$site"
  pip install -q --no-deps --no-compile --only-binary :all: --python-version 3.10 --target "bundle/rootfs/$site" "$@" 2>/dev/null
  umoci repack --image layout:latest bundle
}
umoci init --layout layout
umoci new --image layout:latest
layer nvidia-nvjpeg-cu11==11.9.0.86
layer nvidia-nvjpeg-cu12==12.3.5.92 "$@"
umoci config --image layout:latest --config.env 'NVIDIA_REQUIRE_CUDA=cuda>=12.8'
skopeo copy -q oci:layout:latest docker-archive:docker.tar:test:latest
skopeo copy -q --dest-compress-format zstd oci:layout:latest oci-archive:oci.tar

gpus=(--gpu K40 --gpu 1080ti --gpu A100 --gpu 5090)
verdicts() { { "$kernelfit" check --json "$@" || true; } | jq -c '[.packages[] | [.name, .version, .results[].verdict]] | sort'; }
expect() { [ "$1" = "$2" ] || { echo "expected $2, found $1" && exit 1; }; }
# These GPUs' last drivers meet the image's demand, or fail the code anyway.
unpacked=$(verdicts --offline "bundle/rootfs/$site" "${gpus[@]}")
expect "$(jq -c '.[] | select(.[0] == "nvidia-nvjpeg-cu12") | .[2:]' <<<"$unpacked")" '["fails","runs","runs","runs"]'
skopeo copy -q oci:layout:latest dir:folder
for image in layout folder docker.tar oci.tar; do expect "$(verdicts $image "${gpus[@]}")" "$unpacked"; done
expect "$(gzip -1 <docker.tar | verdicts - "${gpus[@]}")" "$unpacked"
expect "$({ "$kernelfit" check docker.tar --gpu A100 --driver 535.183.01 --json || true; } | jq -r .verdict)" unknown

export APPTAINER_CACHEDIR=$work/apptainer-cache KERNELFIT_CACHE_DIR=$work/cache
PATH=$apptainer/bin:$PATH apptainer -s build image.sif docker-archive:docker.tar
PATH=$apptainer/bin:$PATH apptainer -s build --sandbox sandbox docker-archive:docker.tar
for image in image.sif sandbox; do expect "$(verdicts $image "${gpus[@]}")" "$unpacked"; done

port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
jq -n --arg address "127.0.0.1:$port" --arg folder "$work/registry" \
  '{version: 0.1, http: {addr: $address}, storage: {filesystem: {rootdirectory: $folder}}}' >registry.yml
docker-registry serve registry.yml >registry.log 2>&1 &
curl -s --retry 20 --retry-connrefused --retry-delay 1 -o /dev/null "http://127.0.0.1:$port/v2/"
for format in oci v2s2; do
  skopeo copy -q --format $format --dest-tls-verify=false oci:layout:latest "docker://127.0.0.1:$port/test:$format"
  expect "$(verdicts "docker://127.0.0.1:$port/test:$format" "${gpus[@]}")" "$unpacked"
done

status=0
head -c "$(($(stat -c %s docker.tar) / 2))" docker.tar | "$kernelfit" check - --gpu A100 || status=$?
expect $status 2
truncate -s -100 "$(find layout/blobs -type f -size +500k | head -n 1)"
status=0
"$kernelfit" check layout --gpu A100 || status=$?
expect $status 2
echo ok
