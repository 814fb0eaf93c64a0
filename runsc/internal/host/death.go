package host

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"

	"gvisor.dev/gvisor/runsc/sandbox"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/memcg"
)

// explainDeath says why a sandbox has ended before a container could start. An engine
// shows only the last error in the log, which ours would otherwise be.
func explainDeath(logFile string, s *sandbox.Sandbox, err error) error {
	if dir, dirErr := cgroupDir(s); dirErr == nil && memcg.SawOOMKill(dir) {
		return fmt.Errorf("the sandbox was killed for lack of memory before the container could start; raise its memory limit (%w)", err)
	}
	if cause := lastError(logFile); cause != "" {
		return fmt.Errorf("the sandbox has exited: %s (%w)", cause, err)
	}
	return fmt.Errorf("the sandbox has exited before the container could start; --debug-log and --panic-log keep its last words (%w)", err)
}

// lastError reads the log that runsc shares with the sandbox and the gofer.
func lastError(logFile string) (message string) {
	text, _ := os.ReadFile(logFile)
	for line := range bytes.Lines(text) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && entry.Level == "error" {
			message = entry.Msg
		}
	}
	return message
}
