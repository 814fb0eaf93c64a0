package verbs_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/verbs"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func TestTraceLine(t *testing.T) {
	var line string
	var registrations int
	w, c := openRXE(t, fakeverbs.Config{Trace: func(s string) { line = s }, Registered: func(time.Duration) { registrations++ }})
	do(t, c, register(c, c.Buffer, 100))
	assert.Regexp(t, fmt.Sprintf(`^container c0 pid 1 rxe0: REG_MR\{start=%#x length=0x64 hca_va=%#[1]x pd_handle=0x0 access_flags=0x1\}`+
		` = ok\{mr_handle=0x1\} \(.*s\)$`, c.Buffer), line)
	assert.Equal(t, unix.EFAULT, try(c, register(c, c.Unmapped, 100)))
	assert.Contains(t, line, "} = EFAULT (")
	assert.Equal(t, unix.EFAULT, c.Proxy.Ioctl(c.Thread, c.Unmapped))
	assert.Contains(t, line, "rxe0: request = EFAULT (")

	assert.Equal(t, 1, registrations)
	assert.EqualValues(t, 1, w.Proxy.Count(abi.OpRegMR, verbs.ResultOK))
	assert.EqualValues(t, 1, w.Proxy.Count(abi.OpRegMR, verbs.ResultError))
}

// isSensitive goes by name, so that it does not depend on the table being right.
func isSensitive(name string) bool {
	return slices.ContainsFunc([]string{"lkey", "rkey", "qkey", "_psn", "access_key", "hash_key"}, func(suffix string) bool {
		return strings.HasSuffix(name, suffix)
	})
}

func TestTraceShowsNoKeysPayloadsOrHostValues(t *testing.T) {
	var line string
	config := everyVerb
	config.Trace = func(s string) { line = s }
	forEachTrial(t, config, func(tr *trial) {
		c, r := tr.begin()
		for _, arg := range r.Args {
			for _, field := range arg.Attr.Fields {
				if isSensitive(verbgen.FieldName(arg.Attr, &field)) || field.Size > abi.InlineSize {
					field.Put(arg.Data, fakeverbs.Key)
				}
			}
			if len(arg.Attr.Fields) == 0 && arg.Attr.Form == abi.Input && arg.Attr.Max >= 4 && len(arg.Data) >= 4 {
				abi.ByteOrder.PutUint32(arg.Data, fakeverbs.Key)
			}
		}
		hidden := []uint64{fakeverbs.Key}
		tr.w.SetHook(func(step fakeverbs.Step, call *fakeverbs.Call) error {
			if step != fakeverbs.HostDone {
				return nil
			}
			for _, at := range call.Verb.Guarded {
				value := at.Field.Get(call.Data(call.Verb.Attrs[at.Attr].ID))
				if k := at.Field.Kind; value != 0 && (k == abi.Address || k == abi.UsedFD || k == abi.NewFD) {
					hidden = append(hidden, value)
				}
			}
			return nil
		})
		_ = try(c, r)
		assert.Contains(tr.t, line, tr.form.Verb.String())
		for _, value := range hidden {
			assert.NotContains(tr.t, line, fmt.Sprintf("%x", value))
		}
		for _, word := range strings.FieldsFunc(line, func(r rune) bool { return r == '{' || r == ' ' }) {
			name, _, _ := strings.Cut(word, "=")
			assert.False(tr.t, isSensitive(name), line)
		}
	})
}
