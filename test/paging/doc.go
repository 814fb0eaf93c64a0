// Package paging tests on-demand regions, on Soft-RoCE and on the emulated ConnectX.
package paging
