"""Rules that run the go command in the checkout.

They are not hermetic: they share Go's caches with make, so that neither
repeats the other's work.
"""

load("@go_module//:defs.bzl", "ENV", "PACKAGES", "ROOT")

def _quote(text):
    return "'" + text.replace("'", "'\\''") + "'"

def _product_impl(ctx):
    out = ctx.actions.declare_directory(ctx.attr.directory)
    ctx.actions.run_shell(
        inputs = ctx.files.srcs,
        outputs = [out],
        command = 'out=$PWD/$1 && cd "$2" && go run -trimpath ./tools/build -o "$out" && make -s build-bench BENCH_DIR="$out"',
        arguments = [out.path, ROOT],
        env = ENV | {"CGO_ENABLED": "0"},
        execution_requirements = {"local": ""},
        mnemonic = "GoBuild",
        progress_message = "Building runsc",
    )
    return [DefaultInfo(files = depset([out]))]

product = rule(
    implementation = _product_impl,
    doc = "Builds every binary of the product into one directory.",
    attrs = {
        "srcs": attr.label_list(allow_files = True),
        "directory": attr.string(mandatory = True),
    },
)

# The unit tests have the flags of `make unit`, so that each finds the other's
# results in Go's test cache.
_COMMANDS = {
    "unit": 'if ${RACE:-true}; then CGO_ENABLED=1 go test -trimpath -race "$package" "$@"; else go test -trimpath "$package" "$@"; fi',
    "hooks": 'go run -trimpath ./tools/build go test "$package" "$@"',
    "image": 'go test -trimpath -tags=image "$package" "$@"',
    "lab": 'go run -trimpath ./test/lab/cmd/lab test -bin "$bin" "$@" "$package"',
}

def _go_test_impl(ctx):
    lines = ["#!/bin/sh", "set -eu", "package=" + _quote("./" + ctx.attr.package)]

    # Bazel sets these for itself, and a cached result holds only for the same values.
    lines.append("unset TMPDIR TZ")
    lines += ["export %s=%s" % (name, _quote(value)) for name, value in (ENV | {"CGO_ENABLED": "0"}).items()]
    for product in ctx.files.product:
        lines.append('bin=$(dirname "$(realpath %s/runsc)")' % product.short_path)
    lines += ["cd " + _quote(ROOT), _COMMANDS[ctx.attr.kind], ""]
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "\n".join(lines), is_executable = True)

    # The sources are here so that a change to one runs the test again.
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(ctx.files.srcs + ctx.files.product))]

_go_test = rule(
    implementation = _go_test_impl,
    test = True,
    attrs = {
        "kind": attr.string(values = _COMMANDS.keys()),
        "package": attr.string(),
        "product": attr.label(),
        "srcs": attr.label_list(allow_files = True),
    },
)

def go_tests(srcs, product):
    """Declares the tests of every package.

    Args:
      srcs: list of labels; every file that a test may read.
      product: label; the binaries that the lab tests run.
    """
    for kind, packages in PACKAGES.items():
        lab = kind == "lab"
        for package in packages:
            _go_test(
                name = package + ("_test" if kind == "unit" else "_%s_test" % kind),
                timeout = "eternal" if lab else "long",
                srcs = srcs,
                kind = kind,
                package = package,
                product = product if lab else None,
                tags = ["local"] + (["lab", "exclusive"] if lab else []),
            )
