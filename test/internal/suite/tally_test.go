package suite

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTally(t *testing.T) {
	const pass = "=== RUN   TestA\n--- PASS: TestA (0.01s)\n    --- SKIP: TestA/b (0.00s)\n"
	for _, tc := range []struct {
		name, output  string
		succeeded, ok bool
		summary       string
	}{
		{"pass", pass, true, true, "1 left to another kernel or device\n1 passed, 0 failed\n"},
		{"failure", "--- FAIL: TestB (1.00s)\n", false, false, "failed: run: TestB\n0 passed, 1 failed\n"},
		{"crash", "--- PASS: TestA (0.01s)\npanic: x\n", false, false, "failed: run: a test program did not finish\n1 passed, 1 failed\n"},
		{"no tests", "PASS\n", true, false, "0 passed, 0 failed\n"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var run, total Tally
			_, err := io.Copy(&run, iotest.OneByteReader(strings.NewReader(tc.output)))
			require.NoError(t, err)
			total.Add("run", &run, tc.succeeded)
			assert.Equal(t, tc.summary, total.Summary())
			assert.Equal(t, tc.ok, total.OK())
		})
	}
}
