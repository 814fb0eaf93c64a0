"""Asks the go command which packages have tests, so that no list can go stale."""

# What the go command and the lab need in order to use the caches and the network
# as they do outside Bazel.
_ENVIRONMENT = [
    "GOCACHE",
    "GOFLAGS",
    "GOMODCACHE",
    "GONOSUMDB",
    "GOPATH",
    "GOPROXY",
    "GOSUMDB",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "LAB_ACCEL",
    "LAB_CACHE",
    "LAB_MIRROR",
    "NO_PROXY",
    "PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "TZ",
    "XDG_CACHE_HOME",
    "http_proxy",
    "https_proxy",
    "no_proxy",
]

def _test_files(ctx, env, tag):
    """Returns the test files that build with a tag, as a dict of package to list."""
    root = str(ctx.workspace_root)
    result = ctx.execute(
        ["go", "list", "-e", "-find", "-buildvcs=false", "-tags=" + tag, "-f", "{{.Dir}}|{{range .TestGoFiles}}{{.}}|{{end}}{{range .XTestGoFiles}}{{.}}|{{end}}", "./..."],
        environment = env,
        working_directory = root,
    )
    if result.return_code != 0:
        fail("go list failed; is Go on PATH?\n" + result.stderr)
    rows = [line.split("|")[:-1] for line in result.stdout.splitlines()]
    return {row[0].removeprefix(root).lstrip("/") or ".": row[1:] for row in rows}

def _go_module_impl(ctx):
    root = ctx.workspace_root
    ignored = ctx.read(root.get_child(".bazelignore")).splitlines()
    for entry in root.readdir(watch = "yes"):
        if entry.is_dir and entry.basename not in ignored and not entry.basename.startswith("."):
            ctx.watch_tree(entry)

    env = {name: ctx.getenv(name) for name in _ENVIRONMENT if ctx.getenv(name)}
    for line in ctx.read(root.get_child("go.mod")).splitlines():
        if line.startswith("go "):
            env["GOTOOLCHAIN"] = line.replace(" ", "")

    plain = _test_files(ctx, env, "")
    packages = {"unit": [package for package, files in plain.items() if files]}
    for kind, tag in {"lab": "lab", "hooks": "rdmahooks", "image": "image"}.items():
        packages[kind] = [
            package
            for package, files in _test_files(ctx, env, tag).items()
            if any([file not in plain.get(package, []) for file in files])
        ]

    ctx.file("BUILD.bazel")
    ctx.file("defs.bzl", "ROOT = %r\nENV = %r\nPACKAGES = %r\n" % (str(root), env, packages))

go_module = repository_rule(
    implementation = _go_module_impl,
    doc = "Writes defs.bzl with the checkout's ROOT, the go command's ENV, and the PACKAGES that have each kind of test.",
    local = True,
)
