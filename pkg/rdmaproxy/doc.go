// Package rdmaproxy stands between a sandbox and the host's uverbs files. It sees
// the calling task and the host only through interfaces. Its errors are unix.Errno
// values, or a Task's own. docs/architecture.md defines the words that are ours.
//
// Read the files in this order. Each builds on those before it.
//
// What is kept:
//
//	interfaces.go   the task and the host
//	result.go       how a request ends, and the reasons for a refusal
//	sandbox.go      one sandbox
//	container.go    one container
//	refusal.go      how a refusal is reported
//	admission.go    draining a device, and keeping a container out
//	file.go         one open device file
//	quota.go        counts and their caps
//	mapping.go      the device's memory, and rings that the host allocates
//	sharedpin.go    a buffer that several objects use
//	object.go       the record of a host object, and what it holds
//	eventfile.go    the record of a file of events
//
// The steps of a request:
//
//	request.go      the one form of every encoding
//	decode_*.go     from an ioctl or a write to that form
//	validate.go     against the table of package abi
//	stage.go        the host's copy, built afresh
//	transaction.go  what a request takes, and how it is given back
//	translate.go    fds and pages
//	drivercall.go   what a driver's rules may ask for
//	hostcall.go     the call, and the proxy's own requests
//	copyout.go      the answer
//	path.go         addresses, against the rules of package reach
//	trace.go        a request, as a line of the log
//	tombstone.go    the answer once the device is gone
//
// What is particular to a verb:
//
//	rule.go         what a rule is
//	rule_*.go       the rules, by kind of object
//	pipeline.go     the table of rules, and the one path that every request takes
//
// The rest:
//
//	teardown.go     closing a file or a container
//	revoke.go       taking a device back
//	stats.go        a snapshot of the figures
//
// Lock order:
//
//	File.gate
//	  object.mu, of one object at a time
//	    File.moving
//	      the Task's memory manager, and the locks of package pin
//	        File.mu, or Sandbox.mu
//
// File.mu and Sandbox.mu are held only for bookkeeping. A doorbell takes no lock
// but the gate, which never makes it wait.
package rdmaproxy
