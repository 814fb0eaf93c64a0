#!/bin/sh
# Runs the fuzzers in turn, and prints how many inputs each tried. A failing input
# is saved under its package's testdata/fuzz, where go test replays it.
# Usage: fuzz.sh PATTERN SECONDS WORKERS
set -eu
cd "$(dirname "$0")/.."
pattern=$1 seconds=$2 workers=$3
out=$PWD/_build/fuzz

fuzzers=$(grep -rE --include='*_test.go' '^func Fuzz' internal pkg runsc |
	sed -E 's#/[^/]*:func (Fuzz[A-Za-z0-9_]*).*#:\1#' | sort | grep -E "$pattern") ||
	{ echo "no fuzzer matches $pattern" >&2; exit 2; }
each=$((seconds / $(echo "$fuzzers" | wc -l)))
[ "$each" -gt 0 ] || { echo "$seconds seconds leave a fuzzer no time" >&2; exit 2; }

status=0
for fuzzer in $fuzzers; do
	package=${fuzzer%:*} name=${fuzzer#*:}
	dir=$out/$package
	mkdir -p "$dir"
	# go test -fuzz would instrument gVisor and the fakes too, and be guided by them.
	go test -c -trimpath -gcflags=./pkg/...=-d=libfuzzer -gcflags=./runsc/...=-d=libfuzzer -o "$dir/test" "./$package"
	if (cd "$package" && "$dir/test" -test.run='^$' -test.fuzz="^$name\$" -test.fuzztime="${each}s" -test.parallel="$workers" \
		-test.fuzzminimizetime=20x -test.fuzzcachedir="$dir/corpus") >"$dir/$name.log" 2>&1; then
		echo "ok   $fuzzer: $(sed -n 's/.*execs: \([0-9]*\).*/\1/p' "$dir/$name.log" | tail -n 1) inputs in $each s"
	else
		status=1
		echo "FAIL $fuzzer"
		grep -v '^fuzz: elapsed' "$dir/$name.log"
	fi
done
exit $status
