openapi: 3.0.3
info: { title: "Cubby: keys and profiles", version: "1" }
security: [{ apiKey: [] }]
paths:
  /api/keys:
    post:
      summary: Make a key. It takes an admin's.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/NewKey" } } }
      responses:
        "201":
          description: The key, with its text, which is never shown again.
          content: { application/json: { schema: { $ref: "#/components/schemas/Key" } } }
        default: &failure { $ref: "common.yaml#/components/responses/Failure" }
    get:
      summary: List the keys that are not revoked, by name. It takes an admin's.
      responses:
        "200":
          description: The keys, without their text.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Key" } } } }
        default: *failure
  /api/keys/{name}:
    parameters: [{ name: name, in: path, required: true, schema: { type: string } }]
    delete:
      summary: Revoke a key. It takes an admin's. The key's sandboxes stay.
      responses:
        "204": { description: Done. }
        default: *failure
  /api/profiles:
    get:
      summary: List the profiles that the caller may use, its default first
      responses:
        "200":
          description: The profiles.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Profile" } } } }
        default: *failure
components:
  securitySchemes:
    apiKey: { $ref: "common.yaml#/components/securitySchemes/apiKey" }
  schemas:
    NewKey:
      type: object
      description: Give either profiles or admin.
      required: [name]
      additionalProperties: false
      properties:
        name: { type: string, pattern: "^[A-Za-z0-9_-]{1,64}$", description: "Letter case is ignored. It can never be used again." }
        profiles: &profiles { type: array, items: { type: string }, description: Those that the key may use. The first is its default. }
        admin: { type: boolean }
    Key:
      type: object
      required: [name, admin, profiles, createdAt]
      properties:
        name: { type: string }
        admin: { type: boolean }
        profiles: *profiles
        createdAt: { type: string, format: date-time }
        key: { type: string, description: For the X-API-Key header. }
    Profile:
      type: object
      description: What is absent is left to the template or the request.
      required: [name, internet, gatewayAPI, escalations]
      properties:
        name: { type: string }
        template: { type: string }
        runtime: { type: string }
        cpuCount: { type: integer }
        memoryMB: { type: integer }
        diskSizeMB: { type: integer }
        maxLifetimeSeconds: { type: integer }
        idleTimeoutMs: { type: integer, format: int64 }
        internet: { type: boolean, description: "All that is public is open but for denyOut; otherwise only allowOut is." }
        allowOut: &names { type: array, items: { type: string } }
        denyOut: *names
        secrets: *names
        volumes: *names
        cleanup: { type: string }
        gatewayAPI: { type: boolean }
        escalations: { type: array, items: { $ref: "#/components/schemas/ProfileEscalation" } }
    ProfileEscalation:
      type: object
      required: [profile, decision, maxDurationSeconds]
      properties:
        profile: { type: string }
        decision: { type: string, description: "grant, hold or deny." }
        maxDurationSeconds: { type: integer }
