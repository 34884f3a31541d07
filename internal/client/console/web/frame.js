// What surrounds every page, and the page before signing in.
import { html, render } from './vendor/lit-html.js'
import { request } from './lib/api.js'
import { problem, region } from './lib/live.js'
import { button, choice } from './lib/parts.js'

/** @typedef {import('./lib/api.js').Json} Json */

const MENU = [
  { section: 'sandboxes', label: 'Sandboxes' },
  { section: 'tasks', label: 'Tasks' },
  { section: 'escalations', label: 'Escalations' },
  { section: 'templates', label: 'Templates', apart: true },
  { section: 'pools', label: 'Pools', admin: true },
  { section: 'nodes', label: 'Nodes', operator: true },
  { section: 'volumes', label: 'Volumes', admin: true },
  { section: 'keys', label: 'Keys and quota', admin: true, apart: true },
  { section: 'usage', label: 'Usage', admin: true },
  { section: 'audit', label: 'Audit log', admin: true },
  { section: 'start', label: 'Get started', apart: true },
  { section: 'reference', label: 'API reference' },
]

const brand = html`<div class="brand"><img src="/console/icon.svg" alt="" width="22" height="22" />Cubby</div>`

/** @param {Event} event */
const chosenIn = (event) => /** @type {HTMLSelectElement} */ (event.target).value

/** @param {Event} event */
function setTheme(event) {
  localStorage.setItem('theme', (document.documentElement.dataset.theme = chosenIn(event).replace(' theme', '').toLowerCase()))
}

/** @param {Event} event */
function setProject(event) {
  sessionStorage.setItem('project', chosenIn(event))
  history.replaceState(null, '', location.hash.match(/^#\/\w+/)?.[0])
  location.reload()
}

/** @param {string} current @param {Json} who @param {Json[]} projects @param {unknown} content */
export function frame(current, who, projects, content) {
  const themes = ['System theme', 'Light theme', 'Dark theme']
  const theme = themes.find((each) => each.toLowerCase().startsWith(localStorage.getItem('theme') ?? 'system'))
  const entry = (/** @type {typeof MENU[0]} */ { section, label, apart }) =>
    html`<a href="#/${section}" class=${apart ? 'apart' : ''} aria-current=${section === current ? 'page' : 'false'}>${label}</a>`
  return html`<div class="frame">
    <button class="skip" @click=${() => document.querySelector('main')?.focus()}>Skip to the page</button>
    <aside class="side">
      ${brand}
      ${projects.length > 1 ? html`<div class="stack" @change=${setProject}>${choice('project', 'Project', projects.map((p) => p.name), who.project)}</div>` : ''}
      <nav aria-label="Sections">${MENU.filter((each) => (who?.admin || !each.admin) && (who?.operator || !each.operator)).map(entry)}</nav>
      <footer>
        <div class="stack" @change=${setTheme}>${choice('theme', 'Theme', themes, theme)}</div>
        ${who ? html`<p class="quiet">${who.caller} · ${button('Sign out', () => dispatchEvent(new Event('signed-out')), 'plain')}</p>` : ''}
      </footer>
    </aside>
    <main class="stack" tabindex="-1">${content}</main>
  </div>`
}

/** @param {() => void} signedIn */
export function signIn(signedIn) {
  const refusal = Object.assign(region(), { hidden: true })
  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault()
    const key = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get('key')).trim()
    try {
      await request('/api/whoami', { headers: { 'X-API-Key': key } })
      localStorage.setItem('key', key)
      signedIn()
    } catch (error) {
      render(problem(error), Object.assign(refusal, { hidden: false }))
    }
  }
  return html`<div class="alone">
    <form class="card stack" @submit=${submit}>
      ${brand}
      <label class="field">API key<input name="key" type="password" autocomplete="current-password" pattern="[ -~]+" required autofocus /></label>
      ${refusal}
      <button class="primary">Sign in</button>
      <p class="quiet">On the server, <code>sudo cubby env</code> prints the admin’s key. This browser keeps it until you sign out.</p>
    </form>
  </div>`
}
