// This module only pins the published device plugin, and keeps its dependencies out of
// the product's go.mod.
module github.com/rdmaproxy/rdmaproxy/test/k8s/deviceplugin

go 1.27.3
