// Calls to Cubby's public API. The key is sent in a header and never in a cookie, so no other page can use it.

/** A field of an answer. The OpenAPI file has their shapes. @typedef {any} Json */

export const session = {
  get key() {
    return localStorage.getItem('key') ?? ''
  },
  /** The project that an operator has selected in this tab. */
  get project() {
    return sessionStorage.getItem('project') ?? ''
  },
}

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message)
    this.status = status
  }
}

/** @param {unknown} error @param {number} status */
export const isStatus = (error, status) => error instanceof Refusal && error.status === status

/** Like fetch, but any failure is an error that says what went wrong. @param {string} url @param {RequestInit} init */
export async function request(url, init) {
  const response = await fetch(url, init).catch((error) => {
    throw init.signal?.aborted ? error : new Refusal(0, 'The server does not answer.')
  })
  if (response.ok) return response
  const body = await response.json().catch(() => ({}))
  throw new Refusal(response.status, String(body?.message ?? `The server answered ${response.status}.`))
}

/** @param {string} method @param {string} url @param {Json} [body] @param {AbortSignal} [signal] */
export function send(method, url, body, signal) {
  const headers = { 'X-API-Key': session.key, 'X-Cubby-Project': session.project }
  return request(url, { method, headers, body: JSON.stringify(body), signal })
}

/** @param {string} method @param {string} url @param {Json} [body] @returns {Promise<Json>} */
export async function call(method, url, body) {
  const text = await (await send(method, url, body)).text()
  return text ? JSON.parse(text) : undefined
}

/** @param {string} url */
export const get = (url) => call('GET', url)

/** Fills a path's gaps as single segments. @param {TemplateStringsArray} parts @param {...(string | number)} values */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent))

/** Adds those parameters that have a value. @param {string} url @param {Record<string, string | null | undefined>} parameters */
export function withQuery(url, parameters) {
  const query = new URLSearchParams()
  for (const [name, value] of Object.entries(parameters)) if (value) query.set(name, value)
  return query.size ? `${url}?${query}` : url
}

/** @typedef {{items: Json[], next: string | null, headers: Headers}} Listing */

/** One page of a list. @param {string} url @param {Record<string, string | null>} parameters @returns {Promise<Listing>} */
export async function list(url, parameters) {
  const response = await send('GET', withQuery(url, { limit: '50', ...parameters }))
  return { items: await response.json(), next: response.headers.get('X-Next-Token'), headers: response.headers }
}

/** The pieces of a body, as they come. @param {Response} response */
export async function* chunksOf(response) {
  const reader = /** @type {ReadableStream<Uint8Array<ArrayBuffer>>} */ (response.body).getReader()
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value
  } finally {
    reader.cancel().catch(() => {})
  }
}

/** Reads a body up to a limit, whatever length a sandbox claims for it. @param {Response} response @param {number} limit */
export async function readUpTo(response, limit) {
  const chunks = []
  let size = 0
  for await (const chunk of chunksOf(response)) {
    chunks.push(chunk)
    if ((size += chunk.length) > limit) break
  }
  return { blob: new Blob(chunks).slice(0, limit), whole: size <= limit }
}
