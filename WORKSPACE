workspace(name = "rdmaproxy")

load("//:tools/bazel/module.bzl", "go_module")

go_module(name = "go_module")
