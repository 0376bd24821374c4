#!/usr/bin/env bash
# Installs the committed tree in every documented way, outside the checkout, and runs the main job with each.
# Needs what tools/release/build-wheel.sh needs, and uv. Old Pythons are tried where pyenv has them.
# With the argument `wheel`, the two ways that compile it again are left out.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$checkout/target/install

main_job() {
  local status=0
  "$@" check --offline --gpu "Tesla K40" --python 3.7 torch==1.3.1 >"$work/answer" || status=$?
  [ "$status" = 1 ]
  grep -q "start at compute capability 3.7" "$work/answer"
  echo "ok: ${*#"$work"/}"
}

tools/release/build-wheel.sh
wheel=$(echo "$checkout"/dist/*-py2.py3-none-*.whl)
cd "$work"

python3 -m venv wheel
wheel/bin/pip install -q "$wheel"
main_job wheel/bin/kernelfit
main_job wheel/bin/python -m kernelfit
wheel/bin/python "$checkout/python/tests/test_installed.py"
main_job uvx -q --no-cache --from "$wheel" kernelfit

for python in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/{2.7,3.6}*/bin/python; do
  [ -x "$python" ] || continue
  PYTHONUSERBASE=$work/user "$python" -m pip install -q --user --no-index "$wheel"
  PYTHONUSERBASE=$work/user main_job "$python" -m kernelfit
  PYTHONUSERBASE=$work/user "$python" "$checkout/python/tests/test_installed.py"
done

[ "${1:-}" != wheel ] || exit 0

python3 -m venv git
git/bin/pip install -q "git+file://$checkout"
main_job git/bin/kernelfit

cargo install -q --locked --git "file://$checkout" --root cargo kernelfit
main_job cargo/bin/kernelfit
