package verbs_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/rdmaproxy/rdmaproxy/internal/testing/fakeverbs"
	"github.com/rdmaproxy/rdmaproxy/internal/testing/verbgen"
	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/driver"
	"github.com/rdmaproxy/rdmaproxy/pkg/uverbs/abi"
)

func answerToValid(verb *abi.Verb) error {
	switch {
	case verb.Refusal != "":
		return cmp.Or(verb.RefusalErrno, unix.EOPNOTSUPP)
	case verb.Object == abi.ObjectFlowAction && verb.Op == abi.OpDestroy:
		// No verb that the proxy allows creates one.
		return unix.ENOENT
	case verb.Op == abi.OpAdviseMR:
		// On-demand paging is off by default.
		return unix.EOPNOTSUPP
	}
	return nil
}

func TestEveryVerbInEveryEncoding(t *testing.T) {
	forEachDriver(t, func(t *testing.T, d *driver.Driver) {
		w := fakeverbs.New(t, everyVerb)
		c := w.Open(t, d)
		for _, form := range verbgen.Forms(c.Table) {
			c = reopen(t, w, c, d, form.Verb.Op)
			err := try(c, c.Valid(form))
			assert.Equal(t, answerToValid(form.Verb), err, "%v", form)
			assert.NoError(t, w.Check(), "%v", form)
			assert.NoError(t, w.Drain(), "%v", form)
		}
	})
}

func TestEverySpoiledRequestKeepsThePromises(t *testing.T) {
	sent := 0
	forEachTrial(t, everyVerb, func(tr *trial) {
		c, _ := tr.begin()
		for _, spoiler := range verbgen.Spoilers(tr.form) {
			if tr.form.Verb.Op == abi.OpGetContext {
				c, _ = tr.begin()
			}
			r := moving(c.Valid(tr.form))
			spoiler.Apply(c.Client, r)
			if err := try(c, r); err != nil {
				assert.IsType(tr.t, unix.EINVAL, err, "%v, %v", tr.form, spoiler)
			}
			assert.NoError(tr.t, tr.w.Check(), "%v, %v", tr.form, spoiler)
			sent++
		}
	})
	t.Logf("%d spoiled requests", sent)
}
