import { html, keyed, render } from './vendor/lit-html.js'
import { frame, signIn } from './frame.js'
import { get, isStatus, session } from './lib/api.js'
import { live, problem } from './lib/live.js'
import { empty } from './lib/parts.js'
import { audit } from './pages/audit.js'
import { escalations } from './pages/escalations.js'
import { keys } from './pages/keys.js'
import { nodes } from './pages/nodes.js'
import { pools } from './pages/pools.js'
import { reference } from './pages/reference.js'
import { sandbox } from './pages/sandbox/page.js'
import { sandboxes } from './pages/sandboxes.js'
import { start } from './pages/start.js'
import { task } from './pages/task.js'
import { tasks } from './pages/tasks.js'
import { template, templates } from './pages/templates.js'
import { usage } from './pages/usage.js'
import { volumes } from './pages/volumes.js'

/** @typedef {(visit: import('./lib/parts.js').Visit) => unknown} Page */

/** Each section's page, and that of one of its items. @type {Map<string, Page[]>} */
const SECTIONS = new Map(
  Object.entries({
    sandboxes: [sandboxes, sandbox],
    tasks: [tasks, task],
    templates: [templates, template],
    nodes: [nodes],
    pools: [pools],
    volumes: [volumes],
    escalations: [escalations],
    keys: [keys],
    usage: [usage],
    audit: [audit],
    start: [start],
    reference: [reference],
  }),
)

const app = /** @type {HTMLElement} */ (document.getElementById('app'))
let leaving = new AbortController()
/** @type {import('./lib/api.js').Json} */
let who
let lastPlace = ''

/** @param {AbortSignal} signal @returns {Promise<unknown>} */
async function page(signal) {
  if (session.key) who ??= await get('/api/whoami')
  if (who && !location.hash) {
    const used = await Promise.all(['/v2/sandboxes?limit=1', '/api/tasks?limit=1'].map(get))
    history.replaceState(null, '', used.flat().length ? '#/sandboxes' : '#/start')
  }
  const { pathname: place, searchParams: query } = new URL(location.hash.slice(1), location.origin)
  const [section, ...names] = place.slice(1).split('/').map(decodeURIComponent)
  if (!who && section !== 'reference') return signIn(show)
  const draw = SECTIONS.get(section)?.[names.length ? 1 : 0]
  const content = (await draw?.({ signal, place, names, query, who })) ?? empty('There is no such page', 'Choose one from the menu.')
  const projects = who?.operator ? await get('/api/projects') : []
  return frame(section, who, projects, keyed(place, content))
}

async function show() {
  leaving.abort()
  const { signal } = (leaving = new AbortController())
  const content = await page(signal).catch((error) => {
    if (isStatus(error, 401)) return signOut()
    // Once the server is back, this shows the page.
    const retry = live(signal, () => get('/api/whoami'), () => isStatus(error, 0) && void show())
    return html`<div class="alone"><div class="card stack">${problem(error)}<a href="/">Start over</a><span hidden>${retry}</span></div></div>`
  })
  if (signal.aborted) return
  render(content, app)
  const place = location.hash.split('?')[0]
  if (place !== lastPlace) scrollTo(0, 0)
  if (document.activeElement === document.body) app.querySelector('main')?.focus({ preventScroll: true })
  lastPlace = place
}

function signOut() {
  localStorage.removeItem('key')
  sessionStorage.clear()
  location.reload()
}

document.documentElement.dataset.theme = localStorage.getItem('theme') ?? ''
addEventListener('hashchange', show)
addEventListener('signed-out', signOut)
addEventListener('storage', (event) => event.key === 'key' && (sessionStorage.clear(), location.reload()))
addEventListener('keydown', (event) => {
  if (event.key !== '/' || (event.target instanceof Element && event.target.matches('input, textarea, select'))) return
  const search = app.querySelector('input[type=search]')
  if (search instanceof HTMLElement) (event.preventDefault(), search.focus())
})
show()
