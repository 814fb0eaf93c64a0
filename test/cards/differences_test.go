//go:build lab

package cards

// difference is a way in which a sandbox is meant to differ from runc. Its pattern
// matches "WHAT => THE SANDBOX'S ANSWER", where no answer means that it is absent.
type difference struct{ reason, pattern string }

var discoveryDifferences = []difference{}

var verbDifferences = []difference{}

var differencesWithoutDEVX = []difference{}
