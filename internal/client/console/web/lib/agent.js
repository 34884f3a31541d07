// Calls to the agent in a sandbox, in the Connect protocol's JSON form. All that comes back is untrusted.
import { Refusal, chunksOf, readUpTo, request, withQuery } from './api.js'

/** @typedef {import('./api.js').Json} Json */

const MAX_MESSAGE_BYTES = 16 << 20
const FRAME_HEADER_BYTES = 5
const END_OF_STREAM = 2

/** @param {string} text */
export const fromBase64 = (text) => Uint8Array.from(atob(text), (char) => char.charCodeAt(0))

/** @param {Uint8Array} bytes */
export const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''))

export class Agent {
  /** @param {Json} sandbox as the API describes it */
  constructor(sandbox) {
    this.id = String(sandbox.sandboxID)
    this.headers = { 'E2b-Sandbox-Id': this.id, 'E2b-Sandbox-Port': '49983', 'X-Access-Token': String(sandbox.envdAccessToken), 'X-Cubby-No-Wake': 'true' }
  }

  /** @param {string} method @param {Json} message @param {RequestInit} [options] @returns {Promise<Json>} */
  async call(method, message, options) {
    const headers = { ...this.headers, 'Content-Type': 'application/json' }
    const response = await request(`/${method}`, { method: 'POST', headers, body: JSON.stringify(message), ...options })
    const { blob, whole } = await readUpTo(response, MAX_MESSAGE_BYTES)
    if (!whole) throw new Refusal(413, 'The sandbox’s answer is too large to show.')
    return JSON.parse(await blob.text())
  }

  /** The events of a process. @param {'Start' | 'Connect'} method @param {Json} message @param {AbortSignal} signal */
  async *watch(method, message, signal) {
    const payload = new TextEncoder().encode(JSON.stringify(message))
    const header = new DataView(new ArrayBuffer(FRAME_HEADER_BYTES))
    header.setUint32(1, payload.length)
    const headers = { ...this.headers, 'Content-Type': 'application/connect+json' }
    const response = await request(`/process.Process/${method}`, { method: 'POST', headers, body: new Blob([header, payload]), signal })
    let held = new Uint8Array()
    for await (const chunk of chunksOf(response)) {
      const joined = new Uint8Array(held.length + chunk.length)
      joined.set(held)
      joined.set(chunk, held.length)
      for (held = joined; held.length >= FRAME_HEADER_BYTES; ) {
        const end = FRAME_HEADER_BYTES + new DataView(held.buffer, held.byteOffset).getUint32(1)
        if (end > MAX_MESSAGE_BYTES) throw new Refusal(413, 'The sandbox’s answer is too large to show.')
        if (held.length < end) break
        const frame = JSON.parse(new TextDecoder().decode(held.subarray(FRAME_HEADER_BYTES, end)))
        if (held[0] & END_OF_STREAM && frame.error) throw new Refusal(400, String(frame.error.message))
        if (frame.event) yield frame.event
        held = held.subarray(end)
      }
    }
  }

  /** What a short command prints. @param {string} script */
  async output(script) {
    const process = { cmd: '/bin/bash', args: ['-c', script] }
    const printed = { stdout: '', stderr: '' }
    const decoder = new TextDecoder()
    for await (const { data, end } of this.watch('Start', { process, stdin: false }, AbortSignal.timeout(30_000))) {
      if (data?.stdout) printed.stdout += decoder.decode(fromBase64(data.stdout), { stream: true })
      if (data?.stderr) printed.stderr = new TextDecoder().decode(fromBase64(data.stderr))
      if (end?.exitCode) throw new Refusal(500, printed.stderr || String(end.status))
      if (printed.stdout.length > MAX_MESSAGE_BYTES) break
    }
    return printed.stdout
  }

  /** @param {string} path */
  download = (path) => request(withQuery('/files', { path }), { headers: this.headers, cache: 'no-store' })

  /** @param {string} path @param {Blob} body */
  upload(path, body) {
    const headers = { ...this.headers, 'Content-Type': 'application/octet-stream' }
    return request(withQuery('/files', { path }), { method: 'POST', headers, body })
  }
}
