// Package moving runs the command lines that people bring from runc under both runtimes, on the emulated cards.
package moving
