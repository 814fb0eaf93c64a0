package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/report"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
)

const (
	resultFile   = "results.json"
	minRatioHelp = "exit with 1 if a sandbox has less than this fraction of runc's speed in any measure"
)

// format is a way to write a result.
type format struct {
	name string
	// file is its name in the directory of a run.
	file  string
	write func(io.Writer, *result.Result) error
}

// formats starts with the stored format, from which the others can be made.
var formats = []format{
	{"json", resultFile, func(w io.Writer, r *result.Result) error { return r.Write(w) }},
	{"text", "report.txt", func(w io.Writer, r *result.Result) error { return report.Text(w, report.Tables(r)...) }},
	{"markdown", "report.md", func(w io.Writer, r *result.Result) error { return report.Markdown(w, report.Tables(r)...) }},
	{"benchstat", "benchstat.txt", report.Benchstat},
	{"html", "report.html", report.HTML},
	{"svg", "plot.svg", func(w io.Writer, r *result.Result) error { return report.Plot(w, r, "svg") }},
	{"png", "plot.png", func(w io.Writer, r *result.Result) error { return report.Plot(w, r, "png") }},
}

// save replaces the format's file in dir, whole or not at all.
func (f format) save(dir string, r *result.Result) error {
	var data bytes.Buffer
	if err := f.write(&data, r); err != nil {
		return err
	}
	path := filepath.Join(dir, f.file)
	if err := os.WriteFile(path+".tmp", data.Bytes(), 0o644); err != nil {
		return errors.Join(err, os.RemoveAll(path+".tmp"))
	}
	return os.Rename(path+".tmp", path)
}

// load reads a result from its file or from the directory of its run.
func load(path string) (*result.Result, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, resultFile)
	}
	return result.Load(path)
}

func reportCommand() *command {
	var (
		name     string
		minRatio float64
	)
	return &command{
		name: "report", synopsis: "print a saved result in another format",
		usage: `[flags] RESULT

RESULT is a results.json or its directory. It exits with 1 if a run in it failed.

Example:
  rdmaproxy-bench report --format svg bench-20261225-093000 > plot.svg`,
		flags: func(f *flag.FlagSet) {
			f.StringVar(&name, "format", "text", "text, markdown, benchstat, html, svg, png or json")
			f.Float64Var(&minRatio, "min-ratio", 0, minRatioHelp)
		},
		run: func(_ context.Context, args []string) error {
			i := slices.IndexFunc(formats, func(f format) bool { return f.name == name })
			if i < 0 {
				return usagef("%q is not a format; see --help", name)
			}
			if len(args) != 1 {
				return usagef("give one saved result")
			}
			r, err := load(args[0])
			if err != nil {
				return err
			}
			if err := formats[i].write(os.Stdout, r); err != nil {
				return err
			}
			return problemsError(report.Check(r, minRatio))
		},
	}
}

func compareCommand() *command {
	var (
		minRatio float64
		markdown bool
	)
	return &command{
		name: "compare", synopsis: "compare two saved results",
		usage: `[flags] OLD NEW

Shows how each measure's speed relative to runc changed. It exits with 1 if a
run in NEW failed.

Example:
  rdmaproxy-bench compare --min-ratio 0.9 before/results.json after/results.json`,
		flags: func(f *flag.FlagSet) {
			f.Float64Var(&minRatio, "min-ratio", 0, "exit with 1 if a measure of OLD is missing, or has less than this fraction of its old speed")
			f.BoolVar(&markdown, "markdown", false, "print the table as Markdown")
		},
		run: func(_ context.Context, args []string) error {
			if len(args) != 2 {
				return usagef("give two saved results, the older first")
			}
			before, err := load(args[0])
			if err != nil {
				return err
			}
			after, err := load(args[1])
			if err != nil {
				return err
			}
			table, problems := report.Compare(before, after, minRatio)
			write := report.Text
			if markdown {
				write = report.Markdown
			}
			return errors.Join(write(os.Stdout, table), problemsError(problems))
		},
	}
}
