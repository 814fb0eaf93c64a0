// Package drivers tests the rules for hardware drivers, with no hardware.
//
// Debian's provider libraries run unmodified in a child process. Its system calls
// on the device go to the real proxy in the test process, and from there to a
// simulated kernel. The simulation is written from the kernel's source, and uses
// nothing of the proxy's: no table, no layout and no formula.
package drivers
