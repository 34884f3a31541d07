import { html, render } from '../../vendor/lit-html.js'
import { get, path, withQuery } from '../../lib/api.js'
import { bytes, number, visible } from '../../lib/format.js'
import { act, problem, region } from '../../lib/live.js'
import { badge, card, empty, table } from '../../lib/parts.js'

/** @typedef {import('../../lib/parts.js').Visit} Visit */
/** @typedef {import('../../lib/api.js').Json} Json */

const MAX_ROWS = 1000
const MAX_PATCH_LINES = 5000
const TONES = new Map(Object.entries({ '+': 'good', '-': 'bad', '@': 'quiet' }))

/** @param {Json} diff */
function draw({ changes, patch, truncated }) {
  if (!changes.length) return empty('Nothing has changed', 'Its files here are those of its template.')
  const lines = String(patch ?? '').split('\n')
  const isCut = truncated || changes.length > MAX_ROWS || lines.length > MAX_PATCH_LINES
  const coloured = lines.slice(0, MAX_PATCH_LINES).map((line) => html`<span class=${TONES.get(line[0]) ?? ''}>${line + '\n'}</span>`)
  return html`${isCut ? html`<p class="quiet">This is only a part of ${number(changes.length)} changes or more. Choose a directory.</p>` : ''}
  ${table(changes.slice(0, MAX_ROWS), {
    Change: (c) => badge(c.kind),
    'Path…': (c) => html`<code>${visible(c.path)}</code>`,
    Size: (c) => (c.type === 'file' && c.kind !== 'removed' ? bytes(c.size ?? 0) : ''),
  })}
  ${patch ? card('Patch', html`<pre class="text" tabindex="0">${coloured}</pre>`) : ''}`
}

/** @param {Visit} _visit @param {Json} sandbox */
export function changes(_visit, { sandboxID }) {
  const result = region()
  // A comparison halts the sandbox for a moment, so it is made once, and then on request.
  /** @param {string} directory */
  async function compare(directory) {
    render(html`<p class="empty">Comparing with its template…</p>`, result)
    render(await get(withQuery(path`/api/sandboxes/${sandboxID}/diff`, { patch: 'true', path: directory })).then(draw, problem), result)
  }
  compare('')
  return html`<form class="row" @submit=${act((form) => compare(String(new FormData(form).get('directory'))))}>
      <input type="search" name="directory" aria-label="Directory" placeholder="Only beneath /directory" /><button>Compare</button>
    </form>
    ${result}`
}
