// Runs once in each Deno Jupyter kernel. The block hides its names from the user's cells.
{
  const { createRequire } = await import('node:module')
  const { Deno, process } = globalThis

  // Code that was written for Node expects it.
  globalThis.require ??= createRequire(`${process.cwd()}/`)

  // An error that nothing catches would stop every timer, and leave the cell waiting for ever.
  for (const type of ['error', 'unhandledrejection']) {
    globalThis.addEventListener(type, (event) => {
      event.preventDefault()
      globalThis.console.error('Uncaught', event.error ?? event.reason)
    })
  }

  // The Jupyter kernel forwards console output, but not writes to the streams.
  for (const name of ['stdout', 'stderr']) {
    const decoder = new TextDecoder()
    const print = (data) => {
      const text = typeof data === 'string' ? data : decoder.decode(data, { stream: true })
      Deno[Deno.internal].cubbyPrint(text, name === 'stderr')
      return data.length
    }
    process[name].write = (data, ...rest) => {
      print(data)
      if (typeof rest.at(-1) === 'function') queueMicrotask(rest.at(-1))
      return true
    }
    Deno[name].writeSync = print
    Deno[name].write = async (data) => print(data)
  }
}
