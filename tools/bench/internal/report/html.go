package report

import (
	"bytes"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"strings"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

//go:embed report.html
var pageSource string

var page = template.Must(template.New("report").Funcs(template.FuncMap{"class": cellClass}).Parse(pageSource))

// cellClass picks out the cells that a reader must not miss.
func cellClass(cell string) string {
	switch {
	case strings.Contains(cell, "FAILED") || cell == "missed":
		return "bad"
	case strings.HasPrefix(cell, "too "):
		return "unsure"
	case cell == "met":
		return "good"
	}
	return ""
}

// HTML writes a page that needs no other file.
func HTML(w io.Writer, r *result.Result) error {
	first, err := overview(r)
	if err != nil {
		return err
	}
	rest, err := sweeps(r)
	if err != nil {
		return err
	}
	type image struct {
		Title  string
		Source template.URL
	}
	var images []image
	for _, f := range append([]figure{first}, rest...) {
		var svg bytes.Buffer
		if err := f.write(&svg, "svg"); err != nil {
			return err
		}
		images = append(images, image{f.Title.Text, template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg.Bytes()))})
	}
	return page.Execute(w, map[string]any{"Overview": images[0], "Sweeps": images[1:], "Tables": Tables(r), "Problems": Check(r, 0)})
}
