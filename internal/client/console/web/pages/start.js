import { html } from '../vendor/lit-html.js'
import { session } from '../lib/api.js'
import { card, copyButton, empty, heading } from '../lib/parts.js'

const KEY = '••••••••'

/** The SDKs put labels before the domain, which an address cannot have. */
function domain() {
  const isAddress = /^[\d.]+$|^\[/.test(location.hostname)
  return isAddress ? location.host.replace(location.hostname, 'localhost') : location.host.replace(/^api\./, '')
}

/** @param {string} title @param {string} text @param {string} key as the snippet's language quotes it */
const snippet = (title, text, key = '') => card(title, html`<pre class="text" tabindex="0">${text}</pre>`, copyButton(text.replace(KEY, () => key)))

/** @param {import('../lib/parts.js').Visit} visit */
export function start({ who }) {
  if (who.caller.includes('/')) {
    return html`${heading('Get started')}${empty(`The SDKs need a key of ${who.project}`, html`<a href="#/keys">Make one</a>, and sign in with it.`)}`
  }
  const url = location.origin
  const variables = `export E2B_API_URL=${url} E2B_SANDBOX_URL=${url}
export E2B_VOLUME_API_URL=${url} E2B_DOMAIN=${domain()}
export E2B_API_KEY='${KEY}'`
  const python = `# pip install e2b
from e2b import Sandbox

sandbox = Sandbox.create()
result = sandbox.commands.run("uname -a")
print(result.stdout)`
  const javascript = `// npm install e2b
import { Sandbox } from 'e2b'

const sandbox = await Sandbox.create()
const result = await sandbox.commands.run('uname -a')
console.log(result.stdout)`
  const mcp = JSON.stringify({ mcpServers: { cubby: { type: 'http', url: `${url}/mcp`, headers: { 'X-API-Key': KEY } } } }, null, 2)
  return html`${heading('Get started', 'The official E2B SDKs work unchanged. Copy puts your key in place of the dots.')}
    ${snippet('Point your shell at this server', variables, session.key.replaceAll("'", `'\\''`))}
    <div class="columns">${snippet('Then, in Python', python)}${snippet('Or in JavaScript', javascript)}</div>
    ${snippet('Or give an agent sandboxes as MCP tools', mcp, JSON.stringify(session.key).slice(1, -1))}`
}
