package report

import (
	"fmt"
	"image/color"
	"io"
	"math"
	"path"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/result"
	"github.com/rdmaproxy/rdmaproxy/tools/bench/internal/suite"
)

// palette has a colour for runc and then for each sandbox, told apart also
// with weak colour vision.
var palette = []color.Color{
	color.RGBA{0x55, 0x55, 0x55, 0xff},
	color.RGBA{0x00, 0x72, 0xb2, 0xff},
	color.RGBA{0xd5, 0x5e, 0x00, 0xff},
	color.RGBA{0x00, 0x9e, 0x73, 0xff},
}

func init() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
}

// figure is a plot with its size.
type figure struct {
	*plot.Plot
	width, height vg.Length
}

func (f figure) write(w io.Writer, format string) error {
	image, err := f.WriterTo(f.width, f.height, format)
	if err == nil {
		_, err = image.WriteTo(w)
	}
	return err
}

// Plot draws the speed of every measure relative to runc, as "svg" or "png".
func Plot(w io.Writer, r *result.Result, format string) error {
	f, err := overview(r)
	if err != nil {
		return err
	}
	return f.write(w, format)
}

func newPlot(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Title.Padding = title, 8
	p.Legend.TextStyle.Font.Size, p.X.Label.TextStyle.Font.Size = 10, 10
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{0xe4}, color.Gray{0xe4}
	p.Add(grid)
	return p
}

// logAxis fits a logarithmic axis around low and high, with round ticks.
func logAxis(axis *plot.Axis, low, high float64, label func(float64) string) {
	axis.Scale, axis.Min, axis.Max = plot.LogScale{}, low/1.3, high*1.3
	steps := []float64{1}
	if span := axis.Max / axis.Min; span < 5 {
		steps = []float64{1, 1.2, 1.5, 2, 3, 4, 5, 6, 7, 8, 9}
	} else if span < 1000 {
		steps = []float64{1, 2, 5}
	}
	var ticks plot.ConstantTicks
	for exponent := int(math.Floor(math.Log10(axis.Min))); math.Pow10(exponent) <= axis.Max; exponent++ {
		for _, step := range steps {
			if v := step * math.Pow10(exponent); v >= axis.Min && v <= axis.Max {
				ticks = append(ticks, plot.Tick{Value: v, Label: label(v)})
			}
		}
	}
	axis.Tick.Marker = ticks
}

func glyph(runtime int) draw.GlyphStyle {
	shapes := []draw.GlyphDrawer{draw.RingGlyph{}, draw.CircleGlyph{}, draw.BoxGlyph{}, plotutil.Shape(2)}
	return draw.GlyphStyle{Color: palette[runtime%len(palette)], Shape: shapes[runtime%len(shapes)], Radius: 3}
}

// intervals is points with horizontal error bars.
type intervals struct {
	plotter.XYs
	plotter.XErrors
}

// overview has a row for each measure and a mark for each sandbox.
func overview(r *result.Result) (figure, error) {
	p := newPlot("Speed in a sandbox, relative to runc")
	p.X.Label.Text = "median and 95% interval; right of 1 is faster than runc"
	rows := float64(len(r.Measures))
	var labels plot.ConstantTicks
	for row, m := range r.Measures {
		label := m.Name
		if slices.ContainsFunc(m.Samples, func(s result.Sample) bool { return s.Error != "" }) {
			label += " (failed runs)"
		}
		labels = append(labels, plot.Tick{Value: -float64(row), Label: label})
	}
	parity, err := plotter.NewLine(plotter.XYs{{X: 1, Y: 0.5}, {X: 1, Y: 0.5 - rows}})
	if err != nil {
		return figure{}, err
	}
	parity.Color, parity.Dashes = palette[0], []vg.Length{4, 3}
	p.Add(parity)

	low, high := 1.0, 1.0
	for i, sandbox := range r.Sandboxes {
		var marks intervals
		shift := 0.3 * (float64(len(r.Sandboxes)-1)/2 - float64(i))
		for row, m := range r.Measures {
			e := result.NewEstimate(m.Speeds(sandbox))
			if e.N == 0 {
				continue
			}
			if !e.Bounded() {
				e.Low, e.High = e.Median, e.Median
			}
			marks.XYs = append(marks.XYs, plotter.XY{X: e.Median, Y: shift - float64(row)})
			marks.XErrors = append(marks.XErrors, struct{ Low, High float64 }{e.Median - e.Low, e.High - e.Median})
			low, high = min(low, e.Low), max(high, e.High)
		}
		points, err := plotter.NewScatter(marks)
		if err != nil {
			return figure{}, err
		}
		bars, err := plotter.NewXErrorBars(marks)
		if err != nil {
			return figure{}, err
		}
		points.GlyphStyle, bars.Color, bars.Width = glyph(i+1), glyph(i+1).Color, 1
		p.Add(bars, points)
		p.Legend.Add(sandbox, points)
	}
	logAxis(&p.X, low, high, func(v float64) string { return fmt.Sprintf("%.3g", v) })
	// The space above the first row is the legend's.
	p.Y.Min, p.Y.Max, p.Y.Tick.Marker = 0.5-rows, 0.5+0.6*float64(len(r.Sandboxes)), labels
	p.Legend.Top = true
	return figure{p, 9 * vg.Inch, vg.Length(80 + 20*(p.Y.Max-p.Y.Min))}, nil
}

// sweeps plots each family of measures that differ only in size.
func sweeps(r *result.Result) ([]figure, error) {
	var names []string
	families := map[string][]sized{}
	for _, m := range r.Measures {
		if size, err := suite.ParseSize(path.Base(m.Name)); err == nil {
			family := path.Dir(m.Name)
			names, families[family] = append(names, family), append(families[family], sized{m, float64(size)})
		}
	}
	var figures []figure
	for _, name := range distinct(names) {
		if len(families[name]) < 2 {
			continue
		}
		f, err := sweep(name, families[name], r.Runtimes())
		if err != nil {
			return nil, err
		}
		if f.Plot != nil {
			figures = append(figures, f)
		}
	}
	return figures, nil
}

type sized struct {
	*result.Measure
	size float64
}

// sweep returns the zero figure if every run failed.
func sweep(name string, family []sized, runtimes []string) (figure, error) {
	slices.SortFunc(family, func(a, b sized) int { return int(a.size - b.size) })
	p := newPlot(name)
	var values []float64
	for i, runtime := range runtimes {
		var xys plotter.XYs
		for _, m := range family {
			if v := median(m.Measure, runtime, value); v > 0 {
				xys, values = append(xys, plotter.XY{X: m.size, Y: v}), append(values, v)
			}
		}
		if len(xys) == 0 {
			continue
		}
		line, points, err := plotter.NewLinePoints(xys)
		if err != nil {
			return figure{}, err
		}
		line.Color, points.GlyphStyle = glyph(i).Color, glyph(i)
		p.Add(line, points)
		p.Legend.Add(runtime, line, points)
	}
	if len(values) == 0 {
		return figure{}, nil
	}
	var sizes plot.ConstantTicks
	for _, m := range family {
		sizes = append(sizes, plot.Tick{Value: m.size, Label: path.Base(m.Name)})
	}
	p.X.Scale, p.X.Min, p.X.Max, p.X.Tick.Marker = plot.LogScale{}, family[0].size/1.5, family[len(family)-1].size*1.5, sizes
	logAxis(&p.Y, slices.Min(values), slices.Max(values), func(v float64) string { return Quantity(v, family[0].Unit) })
	// A message rate falls with size, and everything else rises.
	p.Legend.Top = family[0].Unit == result.MessagesPerSecond
	return figure{p, 5 * vg.Inch, 3.2 * vg.Inch}, nil
}
