// Sends a cell's output and results through Cubby's pipe. Deno's Jupyter kernel publishes them and its
// own status from two tasks at once, so the messages interleave whenever the socket is full.
/* global pipePath */
{
  const { Deno, console } = globalThis
  const internal = Deno[Deno.internal]
  const pipe = Deno.openSync(pipePath, { write: true })
  const encoder = new TextEncoder()
  const { stringify } = JSON

  const send = (type, content) => {
    // The first newline ends a line that an interrupt has cut short.
    let rest = encoder.encode(`\n${type} ${stringify(content)}\n`)
    while (rest.length > 0) rest = rest.subarray(pipe.writeSync(rest))
  }
  const print = (text, isError) => send('stream', { name: isError ? 'stderr' : 'stdout', text })
  internal.cubbyPrint = print

  const piped = new internal.Console((text, level) => print(text, level > 1))
  for (const [name, method] of Object.entries(piped)) {
    if (typeof method === 'function') console[name] = method
  }

  // Results and displays keep the operation that they found when they were enabled.
  internal.core.ops.op_jupyter_broadcast = send
  internal.enableJupyter()
}
