package verbs

import "github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"

var pollCQ = rule{
	stage: func(r *request) {
		// The host writes as many completions as it is asked for, however short the buffer.
		fit := (r.args[abi.IndexCoreOut].length - r.verb.Command.MinResponse) / abi.CompletionSize
		r.set(r.verb.Locate(abi.ParamEntries), min(r.Param(abi.ParamEntries), uint64(fit)))
	},
	// The data path waits for no slow verb.
	call:        func(r *request) error { return r.send(false) },
	unthrottled: true,
}

var notifyCQ = rule{call: (*request).ringDoorbell, unthrottled: true}
