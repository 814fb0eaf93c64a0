package container

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/probe"
)

func tree(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text+"\n"), 0o644))
	}
	return root
}

func TestFindPort(t *testing.T) {
	const linkLocal, v4 = "fe80:0000:0000:0000:0000:0000:0000:0001", "0000:0000:0000:0000:0000:ffff:0a00:0001"
	class := tree(t, map[string]string{
		"a/ports/1/state": "1: DOWN",
		"b/ports/1/state": "4: ACTIVE", "b/ports/1/link_layer": "Ethernet",
		"b/ports/1/gids/0": linkLocal, "b/ports/1/gid_attrs/types/0": "RoCE v2",
		"b/ports/1/gids/1": v4, "b/ports/1/gid_attrs/types/1": "IB/RoCE v1",
		"b/ports/1/gids/2": v4, "b/ports/1/gid_attrs/types/2": "RoCE v2",
		"c/ports/1/state": "4: ACTIVE", "c/ports/1/link_layer": "InfiniBand", "c/ports/1/lid": "0x1f", "c/ports/1/gids/0": linkLocal,
	})
	port, err := findPort(class, Config{Port: 1, GIDIndex: -1})
	require.NoError(t, err)
	assert.Equal(t, probe.Port{Device: "b", Number: 1, GIDIndex: 2, GID: [16]byte{10: 0xff, 0xff, 10, 0, 0, 1}, Ethernet: true, IP: "10.0.0.1"}, port)

	port, err = findPort(class, Config{Device: "c", Port: 1, GIDIndex: -1})
	require.NoError(t, err)
	assert.Equal(t, probe.Port{Device: "c", Number: 1, GID: [16]byte{0xfe, 0x80, 15: 1}, LID: 31}, port)

	for want, config := range map[string]Config{
		"a has no active port 1":              {Device: "a", Port: 1},
		"no RDMA device has an active port 2": {Port: 2},
		"b has no GID at index 7":             {Port: 1, GIDIndex: 7},
	} {
		_, err := findPort(class, config)
		assert.ErrorContains(t, err, want)
	}
}

func TestHugePageWarnings(t *testing.T) {
	settings, warnings := hugePages(tree(t, map[string]string{"enabled": "[always] never", "shmem_enabled": "always [advise]", "defrag": "[defer] madvise"}))
	assert.Equal(t, "enabled=always shmem_enabled=advise defrag=defer", settings)
	assert.Empty(t, warnings)
	_, warnings = hugePages(tree(t, map[string]string{"enabled": "[never]", "shmem_enabled": "advise [never]", "defrag": "defer [madvise]"}))
	assert.Len(t, warnings, 3)
}

func TestListening(t *testing.T) {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	assert.True(t, ocibundle.Listens(ocibundle.TCPTables(), l.Addr().(*net.TCPAddr).Port))
	assert.False(t, ocibundle.Listens(ocibundle.TCPTables(), 0))
}

func TestAChildsFailureCarriesItsWords(t *testing.T) {
	_, err := (&Peer{Command: "echo no route >&2; exit 255; :"}).Describe(t.Context())
	assert.ErrorContains(t, err, "exit status 255\nno route")
}

func TestAnExchangeEndsWithItsContext(t *testing.T) {
	p, err := startProcess([]string{"sleep", "600"})
	require.NoError(t, err)
	defer p.stop(0)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.ErrNoProgress)
	assert.ErrorIs(t, p.exchange(ctx, 1, new(int)), io.ErrNoProgress)
	assert.True(t, p.busy)
}

// stuckHost has one container, which answers a ping and hangs on anything else.
type stuckHost struct {
	Host
	closed bool
}

func (h *stuckHost) Start(context.Context, Options) (Container, error) { return h, nil }

func (h *stuckHost) Call(ctx context.Context, req probe.Request) (Reply, error) {
	if req.Op == probe.OpPing {
		return Reply{SentryBytes: 7}, nil
	}
	<-ctx.Done()
	return Reply{}, errors.New("stopped")
}

func (h *stuckHost) Close() error {
	h.closed = true
	return nil
}

func TestAPeerRemovesItsContainerWhenTheConnectionEnds(t *testing.T) {
	near, far := net.Pipe()
	host, done := new(stuckHost), make(chan error)
	go func() { done <- Serve(t.Context(), far, far, func(Config) Host { return host }) }()
	send, receive := json.NewEncoder(near), json.NewDecoder(near)
	var a answer
	for _, request := range []any{hello{Version: protocolVersion, Start: &Options{}}, probe.Request{Op: probe.OpPing}} {
		require.NoError(t, send.Encode(request))
		require.NoError(t, receive.Decode(&a))
	}
	assert.EqualValues(t, 7, a.Reply.SentryBytes)

	require.NoError(t, send.Encode(probe.Request{Op: probe.OpWait}))
	require.NoError(t, near.Close())
	t.Log("Serve returned", <-done)
	assert.True(t, host.closed)
}
