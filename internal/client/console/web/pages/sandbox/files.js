import { html } from '../../vendor/lit-html.js'
import { Agent } from '../../lib/agent.js'
import { withQuery } from '../../lib/api.js'
import { bytes, number, visible, when } from '../../lib/format.js'
import { act, live, notify } from '../../lib/live.js'
import { button, empty, link, table } from '../../lib/parts.js'
import { save, viewer } from '../../lib/viewer.js'

/** @typedef {import('../../lib/parts.js').Visit} Visit */
/** @typedef {import('../../lib/api.js').Json} Json */

const MAX_ROWS = 1000

/** @param {Json} entry */
const isDirectory = (entry) => entry.type === 'FILE_TYPE_DIRECTORY'

/** @param {Visit} visit @param {Json} sandbox */
export async function files({ signal, place, query }, sandbox) {
  const agent = new Agent(sandbox)
  const directory = query.get('path') ?? String((await agent.call('filesystem.Filesystem/Stat', { path: '.' })).entry.path)
  const shown = viewer()
  /** @param {string} path @param {string} text */
  const directoryLink = (path, text) => link(withQuery(place, { path }), visible(text))

  /** @param {HTMLInputElement} input */
  async function upload(input) {
    const chosen = Array.from(input.files ?? [])
    input.value = ''
    for (const file of chosen) {
      const path = `${directory}/${file.name}`
      const exists = await agent.call('filesystem.Filesystem/Stat', { path }).catch(() => false)
      if (exists && !confirm(`Replace ${visible(file.name)}?`)) continue
      await agent.upload(path, file)
      notify(`Uploaded ${visible(file.name)}.`)
    }
  }

  /** @param {{entries?: Json[]}} listing */
  function draw({ entries = [] }) {
    if (!entries.length) return empty('This directory is empty', 'Upload a file to it.')
    const rows = entries.toSorted((a, b) => Number(isDirectory(b)) - Number(isDirectory(a))).slice(0, MAX_ROWS)
    return html`${table(rows, {
      'Name…': (e) => (isDirectory(e) ? directoryLink(e.path, `${e.name}/`) : button(visible(e.name), () => shown.show(e.name, () => agent.download(e.path)), 'plain mono')),
      Size: (e) => (isDirectory(e) ? '' : bytes(Number(e.size ?? 0))),
      Owner: (e) => visible(e.owner),
      Mode: (e) => html`<code class="quiet">${visible(e.permissions)}</code>`,
      Modified: (e) => when(e.modifiedTime),
      '': (e) => (isDirectory(e) ? '' : button('Download', async () => save(e.name, await agent.download(e.path)))),
    })}
    ${entries.length > MAX_ROWS ? html`<p class="quiet">These are ${number(MAX_ROWS)} of ${number(entries.length)}; the terminal has the rest.</p>` : ''}`
  }

  const parts = directory.split('/').filter(Boolean)
  const input = Object.assign(document.createElement('input'), { type: 'file', multiple: true, hidden: true })
  input.addEventListener('change', act(upload))
  return html`<div class="row">
      <nav aria-label="Directories">${directoryLink('/', 'root')}${parts.map((part, i) => html` <span class="quiet">/</span> ${directoryLink(`/${parts.slice(0, i + 1).join('/')}`, part)}`)}</nav>
      <button class="end" @click=${() => input.click()}>Upload</button>${input}
    </div>
    ${shown.element}${live(signal, () => agent.call('filesystem.Filesystem/ListDir', { path: directory, depth: 1 }), draw, Infinity)}`
}
