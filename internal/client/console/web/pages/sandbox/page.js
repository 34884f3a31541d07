import { html } from '../../vendor/lit-html.js'
import { call, get, isStatus, path } from '../../lib/api.js'
import { live, notify } from '../../lib/live.js'
import { badge, button, dangerButton, empty } from '../../lib/parts.js'
import { changes } from './changes.js'
import { files } from './files.js'
import { network } from './network.js'
import { events, overview } from './overview.js'
import { processes } from './processes.js'
import { terminal } from './terminal.js'

/** @typedef {import('../../lib/parts.js').Visit} Visit */
/** @typedef {import('../../lib/api.js').Json} Json */

/** Those that need a machine are not shown for a paused sandbox, which looking must not wake. */
const TABS = [
  { name: '', label: 'Overview', draw: overview },
  { name: 'terminal', label: 'Terminal', draw: terminal, needsMachine: true },
  { name: 'files', label: 'Files', draw: files, needsMachine: true },
  { name: 'processes', label: 'Processes', draw: processes, needsMachine: true },
  { name: 'network', label: 'Network', draw: network },
  { name: 'changes', label: 'Changes', draw: changes },
]

/** @param {string} id */
async function fork(id) {
  const [{ sandbox: copy, error }] = await call('POST', path`/sandboxes/${id}/fork`)
  if (error) throw new Error(error.message)
  location.hash = path`/sandboxes/${copy.sandboxID}`
}

/** A sandbox that was safe on disk must not be killed because someone looked. @param {string} id */
async function resume(id) {
  await call('POST', path`/sandboxes/${id}/connect`, { autoPause: true })
  notify('Resumed. At its deadline it pauses again.')
}

/** @param {string} id @param {Json} record */
function actions(id, { state, savesMemory }) {
  const kill = dangerButton('Kill', 'Kill this sandbox? Its files and processes are lost.', () => call('DELETE', path`/sandboxes/${id}`))
  if (state === 'paused') return html`${button('Resume', () => resume(id), 'primary')}${kill}`
  if (state !== 'running') return ''
  const pause = () => call('POST', path`/sandboxes/${id}/pause`)
  if (!savesMemory) return html`${dangerButton('Pause', 'Pause this sandbox? Its memory cannot be saved, so its processes end. Its files are kept.', pause)}${kill}`
  return html`${button('Pause', pause)}${button('Fork', () => fork(id))}${kill}`
}

/** @param {Visit} visit */
export function sandbox(visit) {
  const [id, tabName = ''] = visit.names
  const tab = TABS.find((each) => each.name === tabName) ?? TABS[0]
  /** The tab is drawn anew only when the state changes. @type {{state: string, leaving: AbortController, content?: unknown}} */
  let shown = { state: '', leaving: new AbortController() }

  /** @param {Json} record @param {AbortSignal} signal */
  function drawTab(record, signal) {
    if (record.state === 'ended') return events(id, signal)
    if (record.state === 'paused' && tab.needsMachine) return empty('This sandbox is paused', 'Resume it to look inside.')
    return tab.draw({ ...visit, signal }, record)
  }

  async function load() {
    const record = await get(path`/sandboxes/${id}`).catch((error) => (isStatus(error, 404) ? { state: 'ended' } : Promise.reject(error)))
    if (record.state !== shown.state) {
      shown.leaving.abort()
      const leaving = new AbortController()
      shown = { state: record.state, leaving, content: await drawTab(record, AbortSignal.any([visit.signal, leaving.signal])) }
    }
    return { ...shown, record }
  }

  /** @param {typeof TABS[0]} each */
  const tabLink = (each) => html`<a href="#${path`/sandboxes/${id}/${each.name}`}" aria-current=${each === tab ? 'page' : 'false'}>${each.label}</a>`
  return live(visit.signal, load, ({ state, content, record }) => html`<header class="row">
      <h1 class="mono">${id}</h1>${badge(state)}<div class="row end">${actions(id, record)}</div>
    </header>
    ${state === 'ended' ? '' : html`<nav class="tabs" aria-label="Views of the sandbox">${TABS.map(tabLink)}</nav>`}${content}`)
}
