package interpreter

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cubby/internal/agent/interpreter/jupyter"
)

var (
	//go:embed startup/ipython.py
	ipythonStartup string
	//go:embed startup/deno.js
	denoStartup string
	//go:embed startup/deno_output.js
	denoOutput string
)

// dialect is what Cubby knows about a language and its Jupyter kernel beyond the Jupyter protocol. Every field is
// optional.
type dialect struct {
	// command returns what to run in place of the spec's command.
	command     func(argv []string) []string
	unixSockets bool
	// interruptByMessage overrides a kernel spec that asks for SIGINT.
	interruptByMessage bool
	// mayBeLeftBusy is for a Jupyter kernel that only drives another program, which may still be busy with a cell
	// that ended without a reply.
	mayBeLeftBusy bool
	// pipeOutput returns code that sends all output to a named pipe, for a Jupyter kernel whose IOPub channel is
	// unreliable. It runs before startup.
	pipeOutput func(path string) string
	// startup runs once in a new Jupyter kernel, and warmUp before a sandbox is given to a user.
	startup, warmUp string
	// reseed is code that reseeds the language's random generators.
	reseed string
	// setEnv and unsetEnv return a statement that changes an environment variable.
	setEnv   func(name, value string) string
	unsetEnv func(name string) string
	// names matches the names of the variables that can be set. Nil matches all.
	names *regexp.Regexp
	// wrap returns what to send for a cell's code.
	wrap func(code string) string
	// printLast returns code that prints a marker after all earlier output, for a Jupyter kernel that can report idle
	// before that output has arrived.
	printLast func(marker string) string
	// diagnose returns code that throws the error of a cell that failed without reporting one.
	diagnose func(code string) string
}

func dialectOf(spec jupyter.Spec) dialect {
	runs := func(names ...string) bool {
		return slices.ContainsFunc(spec.Argv, func(arg string) bool {
			return slices.Contains(names, arg[strings.LastIndex(arg, "/")+1:])
		})
	}
	switch spec.Language {
	case "python":
		if runs("ipykernel_launcher", "ipykernel") {
			return ipython()
		}
		return python()
	case "javascript", "typescript":
		if runs("deno") {
			return deno()
		}
		return javascript()
	case "bash":
		return bash()
	case "r":
		return dialect{
			reseed:   "set.seed(NULL)",
			setEnv:   statement2("do.call(Sys.setenv, stats::setNames(list(%[2]s), %[1]s))", literal),
			unsetEnv: statement("Sys.unsetenv(%s)", literal),
		}
	}
	return dialect{}
}

func python() dialect {
	return dialect{
		reseed:   `__import__("random").seed()`,
		setEnv:   statement2(`__import__("os").environ[%s] = %s`, literal),
		unsetEnv: statement(`__import__("os").environ.pop(%s, None)`, literal),
	}
}

func ipython() dialect {
	// The start-up code is a module of its own, so it adds nothing to the user's namespace.
	const module = `__import__("_cubby")`
	const newModule = `__import__("sys").modules.setdefault("_cubby", __import__("types").ModuleType("_cubby"))`
	return dialect{
		command:     ipythonCommand,
		unixSockets: true,
		startup:     fmt.Sprintf(`exec(compile(%s, "<cubby>", "exec"), vars(%s))`, literal(ipythonStartup), newModule),
		warmUp:      module + ".warm_up()",
		reseed:      module + ".reseed()",
		setEnv:      statement2(module+".set_variable(%s, %s)", literal),
		unsetEnv:    statement(module+".set_variable(%s, None)", literal),
	}
}

// withoutDebugger launches ipykernel as if debugpy were missing, which would hold 14 MB in every sandbox.
const withoutDebugger = `import runpy, sys; sys.modules["debugpy"] = None; ` +
	`runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)`

func ipythonCommand(argv []string) []string {
	if at := slices.Index(argv, "ipykernel_launcher"); at > 0 && argv[at-1] == "-m" {
		argv[at-1], argv[at] = "-c", withoutDebugger
	}
	return append(argv,
		"--HistoryManager.enabled=False",        // History writes to a database for each cell.
		"--InteractiveShell.display_page=True",  // Help would go to a pager.
		"--IPKernelApp.capture_fd_output=False", // The start-up code captures this output.
	)
}

func javascript() dialect {
	return dialect{
		setEnv:   statement2("globalThis.process.env[%s] = %s;", literal),
		unsetEnv: statement("delete globalThis.process.env[%s];", literal),
	}
}

func deno() dialect {
	// Deno's own API for variables spares it from loading Node's modules.
	d := dialect{setEnv: statement2("globalThis.Deno.env.set(%s, %s);", literal)}
	d.unsetEnv = statement("globalThis.Deno.env.delete(%s);", literal)
	// SIGINT would kill Deno.
	d.startup, d.interruptByMessage = denoStartup, true
	d.pipeOutput = func(path string) string { return fmt.Sprintf("{ const pipePath = %s\n%s};", literal(path), denoOutput) }
	d.printLast = statement("globalThis.Deno[globalThis.Deno.internal].cubbyPrint(%s)", literal)
	// Deno's Jupyter kernel does not report syntax errors. This call throws them, without running the code.
	d.diagnose = statement(`(await import("node:module")).stripTypeScriptTypes(%s, {mode: "transform"})`, literal)
	return d
}

func bash() dialect {
	return dialect{
		mayBeLeftBusy: true,
		reseed:        "RANDOM=$SRANDOM",
		names:         regexp.MustCompile(`^[A-Za-z_]\w*$`),
		setEnv:        statement2("export %s=%s", bashLiteral),
		unsetEnv:      statement("unset -- %s", bashLiteral),
		// The Jupyter kernel types a cell into a terminal, line by line. There a tab would complete, a "!" would
		// search the history, and a program would read the next line as its input.
		wrap: func(code string) string {
			// Other languages accept CRLF line endings by themselves.
			return "eval " + bashLiteral(strings.ReplaceAll(code, "\r\n", "\n")) + " </dev/null"
		},
	}
}

func statement(format string, quote func(string) string) func(string) string {
	return func(text string) string { return fmt.Sprintf(format, quote(text)) }
}

func statement2(format string, quote func(string) string) func(string, string) string {
	return func(first, second string) string { return fmt.Sprintf(format, quote(first), quote(second)) }
}

// literal quotes text for Python, JavaScript and R, which all read a JSON string as Go writes it.
func literal(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// bashLiteral quotes text in printable ASCII, on one line.
func bashLiteral(text string) string {
	quoted := []byte("$'")
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || strings.IndexByte(`'\!`, b) >= 0 {
			quoted = fmt.Appendf(quoted, `\x%02x`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(quoted) + "'"
}
