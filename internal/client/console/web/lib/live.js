// Parts of a page that keep themselves current, and the actions that change them.
import { html, render } from '../vendor/lit-html.js'
import { isStatus } from './api.js'
import { describe } from './format.js'

const NOTICE_MS = 8000
const changes = new EventTarget()

/** @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
export function rest(ms, signal) {
  return new Promise((resolve) => {
    const over = new AbortController()
    const wake = () => (over.abort(), clearTimeout(timer), resolve())
    const timer = ms < Infinity ? setTimeout(wake, ms) : undefined
    changes.addEventListener('change', wake, { signal: over.signal })
    signal.addEventListener('abort', wake, { signal: over.signal })
  })
}

export const refresh = () => changes.dispatchEvent(new Event('change'))
document.addEventListener('visibilitychange', refresh)

/** @param {unknown} error */
export function problem(error) {
  if (error instanceof TypeError) reportError(error) // It is ours, and no refusal.
  return html`<p class="problem" role="alert">${describe(error)}</p>`
}

export function region() {
  const element = document.createElement('div')
  element.className = 'stack'
  return element
}

/**
 * An element that loads and draws again at an interval, and after every action. A failure leaves what it last showed.
 * @template T
 * @param {AbortSignal} signal @param {() => Promise<T>} load @param {(loaded: T) => unknown} draw
 */
export function live(signal, load, draw, intervalMs = 3000) {
  const element = region()
  /** @type {unknown} */
  let shown
  const update = async () => {
    let failure
    try {
      shown = draw(await load())
    } catch (error) {
      if (isStatus(error, 401)) dispatchEvent(new Event('signed-out'))
      failure = problem(error)
    }
    render(html`${failure}${shown}`, element)
  }
  const keepCurrent = async () => {
    render(html`<p class="empty">Loading…</p>`, element)
    while (!signal.aborted) {
      // Resting starts first, so that an action during the load is not missed.
      await Promise.all([rest(document.hidden ? Infinity : intervalMs, signal), update()])
    }
  }
  keepCurrent()
  return element
}

addEventListener('hashchange', () => document.getElementById('notices')?.replaceChildren())

/** @param {string} text */
export function notify(text, className = 'card') {
  const notice = Object.assign(document.createElement('p'), { className, textContent: text })
  document.getElementById('notices')?.append(notice)
  setTimeout(() => notice.remove(), NOTICE_MS)
}

/** Makes a handler that runs once at a time, tells of a failure, and refreshes the page. @param {(target: any) => unknown} work */
export const act = (work) => async (/** @type {Event} */ event) => {
  event.preventDefault()
  const target = /** @type {HTMLElement} */ (event.currentTarget)
  if (target.ariaBusy === 'true') return
  target.ariaBusy = 'true'
  try {
    await work(target)
  } catch (error) {
    notify(describe(error), 'problem')
  }
  target.ariaBusy = null
  refresh()
}
