package verbs

// A rule is all that is particular to one op, in every encoding. The table of
// package abi says which handles and fds a verb creates, uses and destroys, and the
// pipeline sees to those. Most ops need no more, and have the zero rule.
//
// A rule has no path of its own for failure. What it takes it enters in the
// transaction, with hold, onFailure or afterwards.
type rule struct {
	// check repeats Linux's checks on the caller, since the host sees only the
	// Sentry, and refuses what the proxy never allows. It takes nothing.
	check func(*request) error
	// stage changes the host's copy of the request.
	stage func(*request)
	// prepare pins and charges, and gives the host the Sentry's addresses. It does
	// not run if the host is certain to refuse the subject's handle.
	prepare func(*request) error
	// call takes the place of callHost.
	call func(*request) error
	// commit records what the host has done. If it fails, a new object is destroyed.
	commit func(*request) error
	// unthrottled exempts the op from the container's rate, as every destroy is.
	unthrottled bool
	// timed has Config.Registered told of each success.
	timed bool
}

// apply runs one step of a rule, which may be nil.
func (r *request) apply(step func(*request) error) error {
	if step == nil {
		return nil
	}
	return step(r)
}
