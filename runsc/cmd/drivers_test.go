package cmd

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDriversTellsSimulatedFromRun(t *testing.T) {
	var text, encoded strings.Builder
	require.NoError(t, (&listing{list: listDrivers}).run(&text))
	require.NoError(t, (&listing{list: listDrivers, json: true}).run(&encoded))
	var list driverList
	require.NoError(t, json.Unmarshal([]byte(encoded.String()), &list))

	simulated := make(map[string]bool)
	for _, d := range list.Drivers {
		simulated[d.Name] = d.Simulated
		assert.Equal(t, d.Simulated, strings.Contains(d.Tested, "not run on hardware"), d.Name)
		assert.Equal(t, d.Name == "mlx5" || d.Name == "efa", d.EmulatedCard, d.Name)
		assert.Contains(t, text.String(), d.Name+"\n  Hardware: "+d.Hardware+"\n  Supports: "+d.Supports+"\n  Tested:   "+d.Tested)
	}
	assert.Equal(t, map[string]bool{"bnxt_re": true, "efa": true, "irdma": true, "mlx5": true, "rxe": false}, simulated)
}
