import { html } from '../vendor/lit-html.js'
import { call, get, list, path } from '../lib/api.js'
import { number, pairs, size, when } from '../lib/format.js'
import { act, live } from '../lib/live.js'
import { badge, choice, empty, filters, heading, link, pager, table } from '../lib/parts.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** The API takes each key and value percent-encoded twice. @param {string} text like a=b c=d */
function metadataFilter(text) {
  const twice = (/** @type {string} */ part) => encodeURIComponent(encodeURIComponent(part))
  return Array.from(text.matchAll(/([^\s=]+)=?(\S*)/g), ([, key, value]) => `${twice(key)}=${twice(value)}`).join('&')
}

/** @param {HTMLFormElement} form */
async function create(form) {
  const { sandboxID } = await call('POST', '/api/sandboxes', { templateID: new FormData(form).get('template') })
  location.hash = path`/sandboxes/${sandboxID}`
}

/** @param {Visit} visit */
export async function sandboxes(visit) {
  const { query } = visit
  const templates = (await Promise.all(['/api/templates/built-in', '/v2/templates'].map(get))).flat().filter((t) => t.buildStatus === 'ready')
  const parameters = {
    state: query.get('state'),
    template: query.get('template'),
    metadata: metadataFilter(query.get('metadata') ?? ''),
    nextToken: query.get('after'),
  }
  /** @param {import('../lib/api.js').Listing} listing */
  function draw({ items, next, headers }) {
    if (!items.length && query.size) return empty('No sandbox matches', html`<a href="#/sandboxes">Show them all</a>`)
    if (!items.length) return empty('No sandboxes', html`Make one above, or <a href="#/start">from your code</a>.`)
    const columns = {
      Sandbox: (/** @type {Json} */ s) => link(path`/sandboxes/${s.sandboxID}`, s.sandboxID),
      State: (/** @type {Json} */ s) => badge(s.state),
      Template: (/** @type {Json} */ s) => s.alias ?? s.templateID,
      Runtime: (/** @type {Json} */ s) => s.runtime,
      Size: size,
      Metadata: (/** @type {Json} */ s) => html`<span class="quiet">${pairs(s.metadata)}</span>`,
      Started: (/** @type {Json} */ s) => when(s.startedAt),
      Ends: (/** @type {Json} */ s) => when(s.state === 'running' ? s.endAt : s.expiresAt),
    }
    return html`${table(items, columns, (s) => s.sandboxID)}
      <div class="row"><span class="quiet">${number(Number(headers.get('X-Total-Running')))} running in all</span><span class="end">${pager(visit, next)}</span></div>`
  }
  const creation = html`<form class="row" @submit=${act(create)}>
    ${choice('template', 'Template of the new sandbox', templates.map((t) => t.aliases[0]))}<button class="primary">New sandbox</button>
  </form>`
  return html`${heading('Sandboxes', '', templates.length ? creation : 'The base template is being built.')}
  ${filters(visit, { state: ['', 'running', 'paused'], metadata: 'Metadata, as key=value', template: 'Template' })}
  ${live(visit.signal, () => list('/v2/sandboxes', parameters), draw)}`
}
