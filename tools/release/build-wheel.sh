#!/usr/bin/env bash
# Builds the wheel into dist/. On Linux zig links it against glibc 2.17, whatever this machine has.
# Needs maturin, wheel and, on Linux, ziglang.   Usage: tools/release/build-wheel.sh [MATURIN FLAGS...]
set -euo pipefail
cd "$(dirname "$0")/../.."
# Link-time optimisation takes longer than all the rest of a build, so only what is published gets it.
export CARGO_PROFILE_RELEASE_LTO=${CARGO_PROFILE_RELEASE_LTO:-thin}
flags=()
[ "$(uname)" != Linux ] || flags=(--zig --compatibility manylinux2014)
rm -rf dist
maturin build --release --locked --out dist "${flags[@]}" "$@"
# The program needs no Python at all, but maturin tags for Python 3 alone.
python -m wheel tags --remove --python-tag py2.py3 dist/*.whl
# pip before 19.3, which CentOS 7 and old Pythons come with, knows no later tag than manylinux1.
case $(echo dist/*.whl) in
*manylinux*x86_64*) python -m wheel tags --remove --platform-tag +manylinux1_x86_64 dist/*.whl ;;
esac
