package rig

import (
	"os"
	"strconv"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/test/lab/card"
)

// HeldPages asks an emulated card for the frame number of each page that it can reach.
func HeldPages(t T, device string) map[int64]bool {
	t.Helper()
	pages := make(map[int64]bool)
	for field := range strings.FieldsSeq(heldReport(t, device)) {
		frame, err := strconv.ParseInt(field, 10, 64)
		check(t, err)
		pages[frame] = true
	}
	return pages
}

// CountHeldPages is a quick len(HeldPages).
func CountHeldPages(t T, device string) int { return strings.Count(heldReport(t, device), "\n") }

func heldReport(t T, device string) string {
	t.Helper()
	config, err := os.OpenFile("/sys/class/infiniband/"+device+"/device/config", os.O_WRONLY, 0)
	check(t, err)
	defer func() { _ = config.Close() }()
	_, err = config.WriteAt([]byte{1}, card.ReportRegister)
	check(t, err)
	text, err := os.ReadFile("/run/lab/held-pages")
	check(t, err)
	return string(text)
}
