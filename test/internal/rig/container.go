package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/rdmaproxy/rdmaproxy/internal/ocibundle"
)

// idle keeps a container alive, and reaps orphans.
var idle = []string{"sh", "-c", "echo ready; while :; do sleep 3600 & wait; done"}

// Container is a place to run programs. It is deleted when the test ends.
type Container struct {
	// Init is the container's first process, once it has started.
	Init *Process
	ID   string
	// Bundle holds config.json, and Root is the runtime's --root.
	Bundle, Root string

	cfg    Config
	cgroup string
	execs  atomic.Int32
}

// New writes a bundle and starts nothing, for tests that drive the runtime
// themselves. Without argv, the container prints "ready" and idles.
func New(t T, cfg Config, argv ...string) *Container {
	t.Helper()
	cfg.Network = cmp.Or(cfg.Network, "host")
	bundle := ocibundle.Bundle(TempDir(t))
	c := &Container{ID: bundle.ID(), Bundle: string(bundle), Root: bundle.Root(), cfg: cfg}
	if cfg.Runtime == Native {
		return c
	}
	if len(argv) == 0 {
		argv = idle
	}
	check(t, bundle.Write(cfg.spec(t, bundle, argv)))
	t.Cleanup(func() {
		if t.Failed() && cfg.Runtime == Runsc {
			t.Logf("warnings of sandbox %s:\n%s", c.ID, c.warnings())
		}
		c.Delete(t)
		check(t, bundle.Remove())
	})
	return c
}

// Start starts a container that runs argv. Without argv it starts an idle
// container, and waits until that is ready for Exec.
func Start(t T, cfg Config, argv ...string) *Container {
	t.Helper()
	c := New(t, cfg, argv...)
	if cfg.Runtime == Native {
		if len(argv) > 0 {
			c.Init = c.Exec(t, argv...)
		}
		return c
	}
	c.Init = Spawn(t, c.Command(ocibundle.Bundle(c.Bundle).RunArgs()...))
	c.Init.name = fmt.Sprintf("%v run %s", cfg.Runtime, strings.Join(argv, " "))
	c.Init.signal = func(t T, sig syscall.Signal) { c.Control(t, "kill", c.ID, strconv.Itoa(int(sig))) }
	if len(argv) == 0 {
		c.Init.Expect(t, "^ready$")
		// The runtime may still be recording that the container runs.
		c.PID(t)
	}
	return c
}

// Run runs argv in a container of its own, and returns its output. It must succeed.
func Run(t T, cfg Config, argv ...string) string {
	t.Helper()
	return Start(t, cfg, argv...).Init.Succeed(t)
}

// Command returns a command of the container's runtime, after its global flags.
func (c *Container) Command(args ...string) *exec.Cmd {
	if c.cfg.Runtime == Runc {
		return exec.Command("runc", append([]string{"--root", c.Root}, args...)...)
	}
	flags := []string{
		"--root=" + c.Root, "--platform=" + cmp.Or(c.cfg.Platform, Platform()), "--network=" + c.cfg.Network,
		"--debug-log=" + filepath.Join(c.Bundle, "log", "%COMMAND%.txt"),
	}
	if !c.cfg.NoProxy {
		flags = append(flags, "--rdmaproxy")
	}
	return exec.Command(cmp.Or(c.cfg.Runsc, RunscPath()), slices.Concat(flags, c.cfg.Flags, args)...)
}

// Control runs a Command, and returns its output. It must succeed.
func (c *Container) Control(t T, args ...string) string {
	t.Helper()
	return Spawn(t, c.Command(args...)).Succeed(t)
}

// Exec starts another program in the container.
func (c *Container) Exec(t T, argv ...string) *Process {
	t.Helper()
	var p *Process
	pidFile := filepath.Join(c.Bundle, fmt.Sprint("exec-", c.execs.Add(1)))
	switch c.cfg.Runtime {
	case Native:
		// env finds the program on the PATH that it is given.
		prefix := append([]string{"env", "-i"}, c.cfg.environ()...)
		if c.cfg.NetNS != "" {
			prefix = append(prefix, "nsenter", "--net="+c.cfg.NetNS)
		}
		cmd := exec.Command(prefix[0], append(prefix[1:], argv...)...)
		cmd.Dir = c.Bundle
		p = Spawn(t, cmd)
	case Runc:
		p = Spawn(t, c.Command(append([]string{"exec", "--pid-file", pidFile, c.ID}, argv...)...))
		p.signal = func(t T, sig syscall.Signal) { check(t, syscall.Kill(readPID(t, p, pidFile), sig)) }
	case Runsc:
		p = Spawn(t, c.Command(append([]string{"exec", "--internal-pid-file", pidFile, c.ID}, argv...)...))
		p.signal = func(t T, sig syscall.Signal) {
			c.Control(t, "kill", "--pid", strconv.Itoa(readPID(t, p, pidFile)), c.ID, strconv.Itoa(int(sig)))
		}
	}
	p.name = fmt.Sprintf("%v exec %s", c.cfg.Runtime, strings.Join(argv, " "))
	return p
}

// Run runs a program in the container, and returns its output. It must succeed.
func (c *Container) Run(t T, argv ...string) string {
	t.Helper()
	return c.Exec(t, argv...).Succeed(t)
}

// Shell is Run for a script, which stops at the first command that fails.
func (c *Container) Shell(t T, script string) string {
	t.Helper()
	return c.Run(t, "sh", "-ec", script)
}

// WaitListening waits until the container's network has a TCP listener on port.
// It fails early if server exits.
func (c *Container) WaitListening(t T, server *Process, port string) {
	t.Helper()
	n, err := strconv.Atoi(port)
	check(t, err)
	server.while(t, func() error {
		var tables string
		if c.cfg.Network == "host" && c.cfg.NetNS == "" {
			tables = ocibundle.TCPTables()
		} else if c.cfg.Network == "host" {
			tables = Host(t, "nsenter", "--net="+c.cfg.NetNS, "cat", "/proc/net/tcp", "/proc/net/tcp6")
		} else {
			tables = c.Run(t, "cat", "/proc/net/tcp", "/proc/net/tcp6")
		}
		if !ocibundle.Listens(tables, n) {
			return fmt.Errorf("nothing listens on port %s", port)
		}
		return nil
	})
}

// PID returns the host's id for the Sentry, or under runc for the first process.
func (c *Container) PID(t T) int {
	t.Helper()
	return readPID(t, c.Init, ocibundle.Bundle(c.Bundle).PIDFile())
}

func readPID(t T, writer *Process, file string) (pid int) {
	t.Helper()
	writer.while(t, func() error {
		text, err := os.ReadFile(file)
		if err == nil {
			pid, err = strconv.Atoi(strings.TrimSpace(string(text)))
		}
		return err
	})
	return pid
}

// Spec returns the container's spec.
func (c *Container) Spec(t T) *specs.Spec {
	t.Helper()
	text, err := os.ReadFile(ocibundle.Bundle(c.Bundle).SpecFile())
	check(t, err)
	spec := new(specs.Spec)
	check(t, json.Unmarshal(text, spec))
	return spec
}

// CgroupDir returns the container's cgroup on the host.
func (c *Container) CgroupDir(t T) string {
	t.Helper()
	if c.cgroup == "" {
		c.cgroup = filepath.Join("/sys/fs/cgroup", c.Spec(t).Linux.CgroupsPath)
	}
	return c.cgroup
}

// Cgroup returns a file of the container's cgroup on the host, such as "memory.events".
func (c *Container) Cgroup(t T, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(c.CgroupDir(t), file))
	check(t, err)
	return string(text)
}

// Log returns the Sentry's log.
func (c *Container) Log() string {
	text, _ := os.ReadFile(filepath.Join(c.Bundle, "log", "boot.txt"))
	return string(text)
}

// warnings returns the Sentry's last warnings, and the start of any panic.
func (c *Container) warnings() string {
	log, crash := c.Log(), ""
	if at := regexp.MustCompile(`(?m)^(panic|fatal error|SIG[A-Z]+|unexpected .* exit|FATAL): `).FindStringIndex(log); at != nil {
		log, crash = log[:at[0]], log[at[0]:min(len(log), at[0]+5000)]
	}
	lines := regexp.MustCompile(`(?m)^[WEF]\d{4} .*\n`).FindAllString(log, -1)
	// Each start or exec logs these.
	lines = slices.DeleteFunc(lines, regexp.MustCompile(`cgroup mount for controller|SECCOMP WARNING|PERF: |allow-suid|unknown mount option| stack\.go:`).MatchString)
	return lastLines(strings.Join(lines, ""), 30) + "\n" + crash
}

// Delete kills and removes the container, if it exists.
func (c *Container) Delete(t T) {
	t.Helper()
	if c.cfg.Runtime == Native {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	argv := c.Command("delete", "--force", c.ID).Args
	out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	// "run" deletes the container too, when its first process ends.
	if err != nil {
		t.Logf("deleting %s: %v\n%s", c.ID, err, out)
	}
	if ctx.Err() != nil {
		t.Fatalf("%v delete hangs", c.cfg.Runtime)
	}
}
