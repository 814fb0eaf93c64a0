#!/bin/bash
# Fails if the new tree lacks anything that a user of the old one may rely on. Both are built.
#
# Usage: api-check.sh APIDIFF OLD-TREE NEW-TREE
set -euo pipefail
apidiff=$(realpath "$1") old=$2 new=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# flags_of prints a command, and then each flag that its help lists.
flags_of() {
	local name=$1
	shift
	echo "command $name"
	{ "$@" 2>&1 || true; } | sed -nE "s/^  --?([a-z][A-Za-z0-9-]*).*/flag $name --\1/p"
}

commands_of() { { "$@" 2>&1 || true; } | sed -nE 's/^(\t|  )([a-z]+)  +[A-Za-z].*/\2/p'; }

# surface prints, one to a line, the names that are not Go's.
surface() (
	cd "$1"
	flags_of runsc bin/runsc flags
	for command in $(commands_of bin/runsc rdma help); do
		flags_of "rdma $command" bin/runsc rdma "$command" --help
	done
	for command in $(commands_of bin/rdmaproxy-bench help); do
		flags_of "bench $command" bin/rdmaproxy-bench "$command" --help
	done
	grep -rEo --include='*.go' --exclude='*_test.go' '`json:"[A-Za-z_]+' pkg runsc tools/bench | sed -E 's|/[^/]*:`json:"| |; s/^/json /'
	grep -hEo '"[a-z_/]+"' runsc/boot/metrics.go | sed 's/^/metric /'
)

# go/packages asks the go command things for which -modfile is an error, so a workspace brings the patched gVisor.
export_data() (
	cd "$1"
	{ grep '^go ' go.mod; echo 'use ..'; echo 'replace gvisor.dev/gvisor => ./gvisor'; } >_build/api.work
	GOWORK=$PWD/_build/api.work GOFLAGS='-trimpath -tags=rdmahooks' "$apidiff" -m -w "$2" "$(go list -m)"
)

surface "$old" | sort -u >"$work/old"
surface "$new" | sort -u >"$work/new"
for kind in 'command rdma' 'command bench' 'flag runsc' 'flag rdma' 'flag bench' json metric; do
	grep -q "^$kind " "$work/old" || { echo "found no $kind in $old" >&2; exit 2; }
done
export_data "$old" "$work/old.api"
export_data "$new" "$work/new.api"
{
	comm -23 "$work/old" "$work/new" | sed 's/.*/- &: removed/'
	"$apidiff" -m -incompatible "$work/old.api" "$work/new.api" 2>/dev/null
} | tee "$work/breaks"
[ ! -s "$work/breaks" ] || exit 1
echo "The Go API and $(wc -l <"$work/old") other released names hold."
