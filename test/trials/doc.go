// Package trials holds the proxy to its promises under races, kills, device
// trouble, exhaustion and long use. Its tests run in the lab, in a quick form or,
// with the flag -long, in full.
package trials
