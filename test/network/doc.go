// Package network tests, in the lab, how a sandbox finds its RDMA devices and
// their network interfaces.
package network
