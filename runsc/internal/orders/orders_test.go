package orders

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rdmaproxy/rdmaproxy/pkg/rdmaproxy/account"
)

func TestTheBookAgreesWithATableOfEveryUse(t *testing.T) {
	cards := []Card{{}, {"mlx5_0", "0000:0c:00.0"}, {"mlx5_1", "0000:0d:00.0"}, {"rxe0", ""}}
	tenants := []Tenant{{}, {Pod: "a/b"}, {Sandbox: "job"}, {Pod: "a/b", Container: "x"}, {Pod: "a/b", Container: "y"}, {Sandbox: "job", Container: "x"}}
	var book Book
	// The table keeps the cards' orders and the tenants' apart.
	table, random := make(map[Scope][2]account.Admission), rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		scope, state := Scope{tenants[random.IntN(len(tenants))], cards[random.IntN(len(cards))]}, account.Admission(random.IntN(3))
		book.Give(scope, state)
		require.Equal(t, state != account.Admitted, book.Bars(scope))
		for _, tenant := range tenants[3:] {
			for _, card := range cards[1:] {
				use := Scope{tenant, card}
				cell, whole := table[use], Tenant{Pod: tenant.Pod, Sandbox: tenant.Sandbox}
				switch {
				case scope.Card != card && scope.Card != Card{}:
				case scope.Tenant == Tenant{}:
					cell[0] = state
				case scope.Tenant == tenant || scope.Tenant == whole:
					cell[1] = state
				}
				table[use] = cell
				require.Equal(t, max(cell[0], cell[1]), book.Admission(use))
			}
		}
		require.LessOrEqual(t, len(book.All()), len(cards)*len(tenants))
	}
	for _, tenant := range tenants[:3] {
		book.Give(Scope{Tenant: tenant}, account.Admitted)
	}
	assert.Empty(t, book.All())
}

func TestVersion1OpensWhole(t *testing.T) {
	book, err := Read("testdata/v1")
	require.NoError(t, err)
	stored, err := os.ReadFile("testdata/v1/" + fileName)
	require.NoError(t, err)
	again, err := json.Marshal(book)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(again))
	assert.Equal(t, account.Draining, book.Admission(Scope{Tenant{Sandbox: "any"}, Card{"renamed", "0000:0c:00.0"}}))
}

func TestDamageIsNeverTakenForNoOrders(t *testing.T) {
	for text, want := range map[string]string{
		"": "runsc rdma repair", "{}": "runsc rdma repair", "null": "runsc rdma repair", `{"version": 1, "cards": [`: "runsc rdma repair",
		`{"version": 1, "cards": [{"state": "closed"}]}`: "runsc rdma repair", `{"version": 2}`: "use the newer runsc",
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, fileName), []byte(text), 0o644))
		_, err := Read(dir)
		assert.ErrorContains(t, err, want, text)
		assert.ErrorContains(t, Change(dir, nil, func(*Book) error { return nil }), want, text)
	}
}
