package abi

// The masks that only the table uses.
const (
	CQFlags          = cqFlags
	WQFlags          = wqFlags
	CounterAttachOps = counterAttachOps
	ReadCachedFlag   = readCachedFlag
)
