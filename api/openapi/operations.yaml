openapi: 3.0.3
info: { title: "Cubby: operations", version: "1" }
paths:
  /metrics:
    get:
      summary: Give Prometheus the server's metrics. It takes an operator's key, also as a bearer token.
      security: [{ apiKey: [] }]
      responses:
        "200": { description: The metrics., content: { text/plain: { schema: { type: string } } } }
        default: &failure { $ref: "common.yaml#/components/responses/Failure" }
  /api/nodes:
    get:
      summary: List the nodes of a cluster. It takes an operator's key.
      security: [{ apiKey: [] }]
      responses:
        "200":
          description: The nodes, by name. A server on its own has none.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Node" } } } }
        default: *failure
  /api/backup:
    get:
      summary: Stream a backup, for `cubby backup`
      parameters:
        - { name: X-Cubby-Backup-Token, in: header, required: true, schema: { type: string }, description: Made from server.key. No API key will do. }
      responses:
        "200": { description: The backup., content: { application/zstd: { schema: { type: string, format: binary } } } }
        default: *failure
  /api/verify:
    post:
      summary: Check all that is stored, in every project and on every node. It takes an operator's key, and answers once it has read every byte.
      security: [{ apiKey: [] }]
      responses:
        "200":
          description: What was found, damage included.
          content: { application/json: { schema: { $ref: "#/components/schemas/Verification" } } }
        default: *failure
components:
  securitySchemes:
    apiKey: { $ref: "common.yaml#/components/securitySchemes/apiKey" }
  schemas:
    Verification:
      type: object
      required: [checked, findings]
      properties:
        checked: { type: integer, description: How many things were looked at. }
        findings: { type: array, items: { $ref: "#/components/schemas/Finding" }, description: Nothing is listed that is known to be whole. }
    Finding:
      type: object
      required: [status, kind, name, detail]
      properties:
        status:
          type: string
          enum: [damaged, unsummed, unchecked]
          description: An unsummed thing was saved by a release without checksums. An unchecked one was in use, or out of reach.
        kind: { type: string, enum: [sandbox, snapshot, template, volume, task, cache, database, node] }
        project: { type: string }
        name: { type: string, description: The id or name that its users know. }
        node: { type: string, description: "In a cluster, the node whose own copy this is about." }
        detail: { type: string }
    Node:
      type: object
      required: [name, address, state, version, arch, runtimes, sandboxes, memoryMB, promisedMB]
      properties:
        name: { type: string }
        address: { type: string, description: Where the other nodes reach it. }
        state: { type: string, enum: [starting, ready, draining, unreachable] }
        version: { type: string }
        arch: { type: string }
        runtimes: { type: array, items: { type: string }, description: Those that it can run. }
        sandboxes: { type: integer, description: How many run on it. }
        memoryMB: { type: integer }
        promisedMB: { type: integer, description: "What it has promised to sandboxes and pools, after overcommit." }
