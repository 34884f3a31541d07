import { html } from '../vendor/lit-html.js'
import { call, get, path } from '../lib/api.js'
import { bytes, megabytes, when } from '../lib/format.js'
import { act, live } from '../lib/live.js'
import { button, dangerButton, empty, heading, table } from '../lib/parts.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

/** @param {HTMLFormElement} form */
async function create(form) {
  const values = new FormData(form)
  await call('POST', '/volumes', { name: values.get('name'), sizeMB: Number(values.get('size')) })
  form.reset()
}

/** @param {Visit} visit */
export function volumes({ signal }) {
  /** Measuring mounts a volume, so it is done on request. @type {Map<string, string>} */
  const used = new Map()
  /** @param {Json} v */
  const measure = async (v) => used.set(v.volumeID, bytes((await get(path`/api/volumes/${v.volumeID}/usage`)).usedBytes))
  /** @param {Json[]} items */
  function draw(items) {
    if (!items.length) return empty('No volumes', html`Make one above, and mount it with <code>cubby run --volume</code> or <code>volumeMounts</code>.`)
    return table(
      items,
      {
        Name: (v) => html`<code>${v.name}</code>`,
        Size: (v) => megabytes(v.sizeMB),
        Used: (v) => button(used.get(v.volumeID) ?? 'Measure', () => measure(v), 'plain'),
        Created: (v) => when(v.createdAt),
        '': (v) => dangerButton('Delete', `Delete ${v.name} and all its files?`, () => call('DELETE', path`/volumes/${v.volumeID}`)),
      },
      (v) => v.volumeID,
    )
  }
  const creation = html`<form class="row" @submit=${act(create)}>
    <input name="name" aria-label="Name" placeholder="Name" required />
    <input name="size" type="number" min="16" max="1048576" aria-label="Size in MB" placeholder="MB" />
    <button class="primary">New volume</button>
  </form>`
  return html`${heading('Volumes', 'Directories that outlive sandboxes.', creation)}${live(signal, () => get('/volumes'), draw)}`
}
