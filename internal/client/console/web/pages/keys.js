import { html, render } from '../vendor/lit-html.js'
import { call, get, path } from '../lib/api.js'
import { megabytes, number, when } from '../lib/format.js'
import { act, live, region } from '../lib/live.js'
import { card, choice, copyButton, dangerButton, heading, table } from '../lib/parts.js'

/** @typedef {import('../lib/parts.js').Visit} Visit */
/** @typedef {import('../lib/api.js').Json} Json */

const ADMIN = 'admin (everything)'
const BOUNDS = {
  sandboxes: 'Running sandboxes',
  cpus: 'CPUs',
  memoryMB: 'Memory',
  storageMB: 'Storage',
  startsPerMinute: 'Starts a minute',
  startsPerHour: 'Starts an hour',
  startsPerDay: 'Starts a day',
}

/** @param {Json} project */
function quotaTable({ quota, inUse }) {
  /** @param {string} name @param {number | undefined} amount */
  const show = (name, amount) => (amount === undefined ? undefined : name.endsWith('MB') ? megabytes(amount) : number(amount))
  return table(Object.entries(BOUNDS), {
    Quota: ([, label]) => label,
    'In use': ([name]) => show(name, inUse[name]),
    Limit: ([name]) => show(name, quota[name]) ?? html`<span class="quiet">none</span>`,
    '': ([name, label]) => (quota[name] && name in inUse ? html`<meter aria-label=${label} max=${quota[name]} value=${inUse[name]}></meter>` : ''),
  })
}

/** @param {Visit} visit */
export async function keys({ signal, who }) {
  const profiles = (await get('/api/profiles')).map((/** @type {Json} */ p) => p.name)
  const made = Object.assign(region(), { hidden: true })
  /** @param {HTMLFormElement} form */
  async function create(form) {
    const { name, scope } = Object.fromEntries(new FormData(form))
    const { key } = await call('POST', '/api/keys', scope === ADMIN ? { name, admin: true } : { name, profiles: [scope] })
    render(card(`The key ${name}, shown this once`, html`<pre class="text">${key}</pre>`, copyButton(key)), made)
    made.hidden = false
    form.reset()
  }
  /** @param {Json[]} loaded */
  const draw = ([items, projects]) => html`${table(
      items,
      {
        Key: (k) => html`<code>${k.name}</code>`,
        Profiles: (k) => k.profiles.join(', ') || ADMIN,
        Created: (k) => when(k.createdAt),
        '': (k) => (`key:${k.name}` === who.caller ? html`<span class="quiet">yours</span>` : dangerButton('Revoke', `Revoke ${k.name} for good?`, () => call('DELETE', path`/api/keys/${k.name}`))),
      },
      (k) => k.name,
    )}
    ${quotaTable(projects.find((/** @type {Json} */ p) => p.name === who.project))}
    <p class="quiet">An operator changes the quota with <code>cubby project quota ${who.project}</code>.</p>`
  const creation = html`<form class="row" @submit=${act(create)}>
    <input name="name" aria-label="Name" placeholder="Name" required />${choice('scope', 'Profile', [...profiles, ADMIN], 'untrusted')}
    <button class="primary">New key</button>
  </form>`
  return html`${heading('Keys and quota', `Of the project ${who.project}.`, creation)}${made}
  ${live(signal, () => Promise.all(['/api/keys', '/api/projects'].map(get)), draw)}`
}
