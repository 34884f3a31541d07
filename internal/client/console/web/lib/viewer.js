// Shows and saves files that came from a sandbox, without ever making a page of one.
import { html, render } from '../vendor/lit-html.js'
import { toBase64 } from './agent.js'
import { readUpTo } from './api.js'
import { bytes, visible } from './format.js'
import { region } from './live.js'
import { button, card } from './parts.js'

const MAX_TEXT_BYTES = 256 << 10
const MAX_PICTURE_BYTES = 10 << 20
const PICTURES = new Map(Object.entries({ png: 'png', jpg: 'jpeg', jpeg: 'jpeg', gif: 'gif', webp: 'webp', avif: 'avif', svg: 'svg+xml' }))

/** @param {string} name @param {Response} response */
export async function save(name, response) {
  const href = URL.createObjectURL(new Blob([await response.blob()], { type: 'application/octet-stream' }))
  Object.assign(document.createElement('a'), { href, download: name.split('/').pop() }).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}

/** @param {string} name @param {Response} response */
async function preview(name, response) {
  const type = PICTURES.get(name.toLowerCase().split('.').pop() ?? '')
  const limit = type ? MAX_PICTURE_BYTES : MAX_TEXT_BYTES
  const { blob, whole } = await readUpTo(response, limit)
  const content = new Uint8Array(await blob.arrayBuffer())
  // A blob URL would give an SVG's scripts this origin, if it were opened in a tab. A data URL has none.
  if (type && whole) return html`<img class="picture" alt=${visible(name)} src="data:image/${type};base64,${toBase64(content)}" />`
  if (type || content.includes(0)) return html`<p class="quiet">This is no text, and no picture under ${bytes(MAX_PICTURE_BYTES)}. Download it to see it.</p>`
  return html`<pre class="text" tabindex="0">${new TextDecoder().decode(content)}</pre>
    ${whole ? '' : html`<p class="quiet">These are its first ${bytes(limit)}.</p>`}`
}

/** An element in which one file at a time is shown. */
export function viewer() {
  const element = region()
  const close = () => ((element.hidden = true), render('', element))
  close()
  /** @param {string} name @param {() => Promise<Response>} open */
  async function show(name, open) {
    const actions = [button('Download', async () => save(name, await open())), button('Close', close)]
    render(card(visible(name), await preview(name, await open()), actions), element)
    element.hidden = false
    element.scrollIntoView({ block: 'nearest' })
  }
  return { element, show }
}
