// Package memory holds each kind of memory against a real cgroup, in the lab.
package memory
