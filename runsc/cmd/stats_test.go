package cmd

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/runsc/internal/api"
)

func TestFormatStats(t *testing.T) {
	usage := api.Usage{
		Pinned: 3 << 20, Peak: 4 << 20, Limit: 1 << 30, Registered: map[string]uint64{"region": 3 << 20}, QueueMemory: 8192,
		Refusals: map[string]uint64{"room": 2, "memlock": 1}, Objects: map[string]uint64{"pd": 1, "mr": 2},
	}
	got := formatStats(&api.Stats{
		Sandbox: "abc", Pod: "web", Namespace: "prod", Usage: api.Usage{Limit: 2 << 30},
		Containers: []api.ContainerStats{{
			ID: "0123456789abcdef", Usage: usage,
			Processes: []api.Process{{PID: 7, Command: "a\x1b[2J\tb", Pinned: 3 << 20, Regions: 2}},
			Regions:   []api.Region{{PID: 7, Kind: "region", Device: "rxe0", Address: 0x1000, Length: 1 << 20, Age: 61.5}},
		}},
	})
	require.Equal(t, `Sandbox abc, pod prod/web

CONTAINER     PINNED   PEAK     LIMIT    REFUSALS              OBJECTS
(sandbox)     0 B      0 B      2.0 GiB  0                     -
0123456789ab  3.0 MiB  4.0 MiB  1.0 GiB  3 (memlock=1 room=2)  mr=2 pd=1

CONTAINER     REGIONS  QUEUES  GPU  HOST-QUEUES  DEVICE-MEMORY
0123456789ab  3.0 MiB  0 B     0 B  8.0 KiB      0 B

CONTAINER     PID  COMMAND      REGISTERED  REGIONS
0123456789ab  7    a\x1b[2J\tb  3.0 MiB     2

CONTAINER     PID  KIND    DEVICE  ADDRESS  SIZE     RIGHTS  AGE   STATE
0123456789ab  7    region  rxe0    0x1000   1.0 MiB  -       1m1s  UNMAPPED
`, got)
}
