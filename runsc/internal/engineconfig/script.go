package engineconfig

import (
	"strings"
)

// A script has one quoted word on each line between these.
const (
	scriptHead = "#!/bin/sh\n# Written by `runsc rdma configure`, format 1.\nexec \\\n"
	scriptTail = "\t\"$@\"\n"
)

// scriptWords returns the program that a script runs, and its flags.
func scriptWords(f *File) (words []string, err error) {
	if f.text == "" {
		return nil, nil
	}
	body, hasHead := strings.CutPrefix(f.text, scriptHead)
	body, hasTail := strings.CutSuffix(body, scriptTail)
	for line := range strings.Lines(body) {
		word, opens := strings.CutPrefix(line, "\t'")
		word, closes := strings.CutSuffix(word, "' \\\n")
		hasHead = hasHead && opens && closes
		words = append(words, strings.ReplaceAll(word, `'\''`, "'"))
	}
	if !hasHead || !hasTail || len(words) == 0 {
		return nil, f.errorf(1, "this script is not as `runsc rdma configure` wrote it; move it away, or pass --name")
	}
	return words, nil
}

func writeScript(path string, r Runtime, model *File) (*File, error) {
	f, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if f.executable = true; f.old == nil && model != nil {
		f.text = model.text
	}
	words, err := scriptWords(f)
	f.text = scriptHead
	for _, word := range append([]string{r.Runsc}, r.update(words[min(1, len(words)):])...) {
		f.text += "\t'" + strings.ReplaceAll(word, "'", `'\''`) + "' \\\n"
	}
	f.text += scriptTail
	return f, err
}
