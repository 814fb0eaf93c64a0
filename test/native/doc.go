// Package native measures what a verb costs a sandbox on this machine, with no emulation and no card.
//
// The sandbox and Debian's mlx5 provider are real. The files in testdata take the place of the two
// that speak to the host's RDMA core, and answer as a simulated ConnectX that pins nothing.
package native
