package pin

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseLimit(t *testing.T) {
	for text, want := range map[string]Limit{
		"": {}, "8GiB": {Bytes: 8 << 30}, "512m": {Bytes: 512 * mib}, "1.5 GB": {Bytes: 1536 * mib}, "1Ti": {Bytes: 1 << 40},
		"65536": {Bytes: 65536}, "80%": {Percent: 80}, " 12.5%\n": {Percent: 12.5},
	} {
		got, err := ParseLimit(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
		again, err := ParseLimit(got.String())
		require.NoError(t, err, text)
		assert.Equal(t, want, again, text)
	}
	for _, text := range []string{"lots", "-1g", "0", "0%", "101%", "80", "1e9", "8 gigs", "99999999999t", "%"} {
		_, err := ParseLimit(text)
		assert.ErrorContains(t, err, "such as 8GiB", text)
	}
}

func TestSize(t *testing.T) {
	assert.Equal(t, "1023 B", Size(1023).String())
	assert.Equal(t, "1.5 MiB", Size(1536<<10).String())
	assert.Equal(t, "16.0 EiB", Size(Unlimited).String())
}
