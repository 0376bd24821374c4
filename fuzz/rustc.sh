#!/usr/bin/env bash
# rustc, with the fuzzer's counters in our crates and the small parsers below them alone. With counters in every
# dependency, the fuzzer spends its time on reading them.
case ${CARGO_CRATE_NAME:-}:${CARGO_PKG_NAME:-} in
*:kernelfit* | object:* | rawzip:* | tar:* | pep440_rs:* | pep508_rs:* | tl:*) exec "$@" ;;
esac
for word; do
  shift
  case $word in -Cpasses=sancov-module | -Cdebug-assertions) ;; *) set -- "$@" "$word" ;; esac
done
exec "$@"
