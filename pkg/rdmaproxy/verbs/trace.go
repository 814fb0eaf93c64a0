package verbs

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

// describe returns the trace line of a finished request. It shows only the
// fields that the table names and does not call secret, and only the sandbox's
// own addresses and fds.
func (r *request) describe(err error, took time.Duration) string {
	pid, _ := r.task.Process()
	result := "ok" + r.describeFields(true)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		result = unix.ErrnoName(errno)
	} else if err != nil {
		result = err.Error()
	}
	return fmt.Sprintf("container %s pid %d %s: %s%s = %s (%v)",
		r.file.container.ID(), pid, r.file.device.Name(), r.name(), r.describeFields(false), result, took)
}

func (r *request) describeFields(outputs bool) string {
	if r.verb == nil {
		return ""
	}
	var parts []string
	for i, attr := range r.verb.Attrs {
		for _, field := range attr.Fields {
			isOutput := attr.Form == abi.Output || field.Kind == abi.NewHandle || field.Kind == abi.NewFD
			data := r.args[i].input
			if outputs {
				data = r.args[i].host
			}
			name := fieldName(&attr, &field)
			if isOutput == outputs && len(field.In(data)) > 0 && field.Kind != abi.Secret && !field.Unlogged && field.Kind != abi.Hidden && !isFraming(name) {
				parts = append(parts, fmt.Sprintf("%s=%#x", name, field.Get(data)))
			}
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func fieldName(attr *abi.Attr, field *abi.Field) string {
	if field.Name != "" {
		return field.Name
	}
	_, name, _ := strings.Cut(attr.Name, "ATTR_")
	return strings.ToLower(name)
}

func isFraming(name string) bool {
	return name == "write_cmd" || name == "response" || strings.HasSuffix(name, "reserved") || strings.HasSuffix(name, "pad")
}
