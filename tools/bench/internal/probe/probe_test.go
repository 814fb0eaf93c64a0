package probe

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServeAnswersEachRequestAndSurvivesErrors(t *testing.T) {
	var in, out bytes.Buffer
	requests := []Request{
		{Op: "nonsense"},
		{Op: OpWait},
		{Op: OpRun, Argv: []string{"sh", "-c", "echo why >&2; exit 3"}},
		{Op: OpStart, Argv: []string{"echo", "hello"}},
		{Op: OpWait},
		{Op: OpSyscall},
	}
	for _, req := range requests {
		require.NoError(t, json.NewEncoder(&in).Encode(req))
	}
	require.NoError(t, Serve(&in, &out))
	got, decoder := make([]Response, len(requests)), json.NewDecoder(&out)
	for i := range got {
		require.NoError(t, decoder.Decode(&got[i]))
	}
	assert.Positive(t, got[2].Elapsed)
	got[2].Elapsed = 0
	assert.Equal(t, []Response{
		{Error: `unknown operation "nonsense"`},
		{Error: "no program is running"},
		{Error: "sh: exit status 3\nwhy"},
		{},
		{Output: "hello\n"},
	}, got[:5])
	assert.Equal(t, 100, got[5].Iterations)
	assert.Positive(t, got[5].Elapsed)
}

func TestRepeatCountsOnlyWhatTheStepReports(t *testing.T) {
	resp, err := repeat(time.Millisecond, 2, func() (time.Duration, error) { return time.Hour, nil })
	require.NoError(t, err)
	assert.Equal(t, 30*time.Minute, resp.Elapsed/time.Duration(resp.Iterations))
}

func TestBuffersAreAlignedAndTouchedAsAsked(t *testing.T) {
	for state, want := range map[State]byte{Touched: 1, Fresh: 1, Untouched: 0} {
		set, err := mapBuffers(Buffers{Size: 128 << 10, Threads: 2, State: state, SmallPages: true})
		require.NoError(t, err)
		require.Len(t, set.buffers, 2)
		for _, b := range set.buffers {
			assert.Zero(t, address(b)%hugePageSize)
			assert.Len(t, b, 128<<10)
			assert.Equal(t, want, b[64<<10])
		}
		require.NoError(t, set.unmap())
	}
}
