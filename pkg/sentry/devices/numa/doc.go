// Package numa has a sandbox's CPU masks and memory policies mean the host's nodes.
package numa
