// Runs once in each Deno Jupyter kernel. The block hides its names from the user's cells.
{
  // Nothing here may touch `process` or import from Node: either loads about 80 modules.
  const { Deno } = globalThis
  const directory = `${Deno.cwd()}/`

  // Code that was written for Node expects it.
  if (!('require' in globalThis)) {
    let require
    Object.defineProperty(globalThis, 'require', {
      configurable: true,
      enumerable: true,
      get: () =>
        (require ??= globalThis.process.getBuiltinModule('node:module').createRequire(directory)),
      set: (value) => {
        require = value
      },
    })
  }

  // An error that nothing catches would stop every timer, and leave the cell waiting for ever.
  for (const type of ['error', 'unhandledrejection']) {
    globalThis.addEventListener(type, (event) => {
      event.preventDefault()
      globalThis.console.error('Uncaught', event.error ?? event.reason)
    })
  }

  // The Jupyter kernel forwards console output, but not writes to the streams. Node's streams
  // write through these.
  for (const name of ['stdout', 'stderr']) {
    const decoder = new TextDecoder()
    const print = (data) => {
      const text = decoder.decode(data, { stream: true })
      Deno[Deno.internal].cubbyPrint(text, name === 'stderr')
      return data.length
    }
    Deno[name].writeSync = print
    Deno[name].write = async (data) => print(data)
  }
}
