// Package rdmaproxy is the engine. It sees the calling task and the host only through
// interfaces, so it is tested without a sandbox. docs/architecture.md has its layout, its
// order of locks, and the words that are ours.
//
// Each package imports only those on the lines above it:
//
//	refusal
//	pin, reach
//	account, driver
//	verbs, cm, gpu
package rdmaproxy
