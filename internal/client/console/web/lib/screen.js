/** A terminal's screen, which fills its element. @param {AbortSignal} signal @param {import('@xterm/xterm').ITerminalOptions} [options] */
export async function openScreen(signal, options) {
  const { Terminal, FitAddon } = await import('../vendor/xterm.js')
  const style = getComputedStyle(document.documentElement)
  const terminal = new Terminal({
    fontFamily: style.getPropertyValue('--mono'),
    fontSize: 13,
    minimumContrastRatio: 4.5,
    scrollback: 20_000,
    theme: { background: style.getPropertyValue('--screen') },
    // A sandbox chooses where its links lead, so they lead nowhere.
    linkHandler: { activate() {} },
    ...options,
  })
  const fit = new FitAddon()
  terminal.loadAddon(fit)
  const element = Object.assign(document.createElement('div'), { className: 'screen' })
  const inner = element.appendChild(document.createElement('div'))
  const resizes = new ResizeObserver(() => {
    if (!element.isConnected) return
    if (!terminal.element) terminal.open(inner)
    fit.fit()
  })
  resizes.observe(element)
  signal.addEventListener('abort', () => (resizes.disconnect(), terminal.dispose()))
  /** Waits until it is drawn, so that a flood cannot fill the page's memory. @param {string | Uint8Array} data @returns {Promise<void>} */
  const write = (data) => new Promise((resolve) => terminal.write(data, resolve))
  return { element, terminal, write }
}

/** A screen that only shows, and lets Tab pass. @param {AbortSignal} signal */
export async function openLog(signal) {
  const screen = await openScreen(signal, { disableStdin: true, convertEol: true, cursorInactiveStyle: 'none' })
  screen.element.classList.add('short')
  screen.terminal.attachCustomKeyEventHandler(() => false)
  return screen
}
