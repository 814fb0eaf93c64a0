package verbs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/refusal"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func assertStoppedEarly(t *testing.T, w *fakeverbs.World, c *fakeverbs.Client, r *verbgen.Request, want error) {
	t.Helper()
	steps, err := stepsOf(w, c, r)
	assert.Equal(t, want, err, "%v", r.Form)
	assert.NotContains(t, steps, fakeverbs.Pin, "%v", r.Form)
	assert.NotContains(t, steps, fakeverbs.HostCall, "%v", r.Form)
}

func TestCapNetRaw(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	var privileged, plain []*verbgen.Request
	for _, form := range formsOf(c, abi.OpCreateQP) {
		privileged = append(privileged, c.Valid(form).SetParam(abi.ParamType, abi.QPTypeRawPacket))
		plain = append(plain, c.Valid(form))
		if form.Encoding == verbgen.Method {
			privileged = append(privileged, c.Valid(form).SetParam(abi.ParamSourceQPN, 0))
		} else if form.Verb.Command.Extended() {
			privileged = append(privileged, c.Valid(form).SetParam(abi.ParamFlags, abi.QPCreateSourceQPN))
		}
	}
	for _, form := range formsOf(c, abi.OpModifyQP) {
		privileged = append(privileged, c.Valid(form).SetParam(abi.ParamQKey, abi.QKeyControlled))
		plain = append(plain, c.Valid(form).SetParam(abi.ParamQKey, abi.QKeyControlled-1),
			c.Valid(form).SetParam(abi.ParamQKey, abi.QKeyControlled).SetParam(abi.ParamAttrMask, 1))
	}
	for _, form := range formsOf(c, abi.OpCreateFlow) {
		privileged = append(privileged, c.Valid(form))
	}
	for _, r := range privileged {
		do(t, c, r)
	}
	w.Task.Dropped = []int{unix.CAP_NET_RAW}
	for _, r := range privileged {
		assertStoppedEarly(t, w, c, r, unix.EPERM)
	}
	for _, r := range plain {
		do(t, c, r)
	}
}

func TestOnDemandPagingIsRefusedAndHidden(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	for _, op := range []abi.Op{abi.OpRegMR, abi.OpReregMR, abi.OpRegDMMR} {
		for _, form := range formsOf(c, op) {
			assertStoppedEarly(t, w, c, c.Valid(form).SetParam(abi.ParamAccess, abi.AccessOnDemand), unix.EOPNOTSUPP)
		}
	}
	// The host sets every bit that the table hides.
	for _, form := range formsOf(c, abi.OpQueryDevice) {
		m := do(t, c, c.Valid(form))
		assert.EqualValues(t, 1<<31-1, m.Output("device_cap_flags"), "%v", form)
		if form.Verb.Command.Extended() {
			assert.Zero(t, m.Output("odp_caps")|m.Output("xrc_odp_caps")|m.Output("device_cap_flags_ex")&(1<<31), "%v", form)
		}
	}
}

func TestWorkRequestsInADoorbellAreRefused(t *testing.T) {
	w, c := openRXE(t, fakeverbs.Config{})
	r := c.Request("POST_SEND", verbgen.Write).SetParam(abi.ParamEntries, 1)
	in := r.Arg(abi.AttrCoreIn)
	in.Data = append(in.Data, "a work request, which holds the addresses of its payload"...)
	assertStoppedEarly(t, w, c, r, unix.EOPNOTSUPP)
	assertRefusedOnce(t, w, refusal.Policy, "refused POST_SEND: work requests must be posted")
}
