openapi: 3.0.3
info: { title: "Cubby: sandboxes", version: "1" }
security: [{ apiKey: [] }]
paths:
  /api/sandboxes:
    post: &create
      summary: Create a sandbox
      parameters:
        - name: Idempotency-Key
          in: header
          description: A repeat within 24 hours answers with the first sandbox.
          schema: { type: string, pattern: "^[A-Za-z0-9_.:-]{1,255}$" }
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/NewSandbox" } } }
      responses:
        "201": &sandbox
          description: The running sandbox and its tokens.
          content: { application/json: { schema: { $ref: "#/components/schemas/Sandbox" } } }
        default: &failure { $ref: "common.yaml#/components/responses/Failure" }
  /v2/sandboxes:
    post: *create
    get:
      summary: List sandboxes by start time
      parameters:
        - &metadata
          name: metadata
          in: query
          description: A form (k=v&k=v) whose keys and values are percent-encoded once more. All pairs must match.
          schema: { type: string }
        - { name: state, in: query, explode: false, schema: { type: array, items: { $ref: "#/components/schemas/SandboxState" } } }
        - { name: template, in: query, description: A template's id or name., schema: { type: string } }
        - { name: startedAfter, in: query, schema: { type: string, format: date-time } }
        - { name: order, in: query, schema: { type: string, enum: [asc, desc], default: desc } }
        - &limit { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 100, default: 100 } }
        - &nextToken { name: nextToken, in: query, description: The X-Next-Token of the page before., schema: { type: string } }
      responses:
        "200": &list
          description: One page. X-Next-Token is absent on the last.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/SandboxDetail" } } } }
        default: *failure
  /sandboxes:
    post: *create
    get:
      summary: List every running sandbox
      parameters: [*metadata]
      responses: { "200": *list, default: *failure }
  /sandboxes/{sandboxID}:
    parameters: [&id { name: sandboxID, in: path, required: true, schema: { type: string } }]
    get:
      summary: Describe a running or paused sandbox, without waking it or lengthening its life
      responses:
        "200": &detail
          description: The sandbox.
          content: { application/json: { schema: { $ref: "#/components/schemas/SandboxDetail" } } }
        default: *failure
    delete:
      summary: Kill a sandbox, whatever its state
      responses: &done
        "204": { description: Done. }
        default: *failure
  /v2/sandboxes/{sandboxID}/connect:
    parameters: [*id]
    post: &connect
      summary: Get a sandbox's tokens, resuming it if it is paused. Its life is only ever lengthened.
      requestBody: &connectBody
        content: { application/json: { schema: { $ref: "#/components/schemas/ConnectRequest" } } }
      responses: { "200": *sandbox, "201": *sandbox, default: *failure }
  /sandboxes/{sandboxID}/connect:
    parameters: [*id]
    post: *connect
  /sandboxes/{sandboxID}/resume:
    parameters: [*id]
    post:
      summary: Resume a paused sandbox; 409 if it runs
      requestBody: *connectBody
      responses: { "201": *sandbox, default: *failure }
  /sandboxes/{sandboxID}/timeout:
    parameters: [*id]
    post:
      summary: Set the sandbox's end, counted from now
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/TimeoutRequest" } } }
      responses: *done
  /sandboxes/{sandboxID}/paused-retention:
    parameters: [*id]
    put:
      summary: Set how long the sandbox is kept after each pause
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/RetentionRequest" } } }
      responses: *done
  /sandboxes/{sandboxID}/pause:
    parameters: [*id]
    post:
      summary: Save the sandbox to disk and stop it; 409 if it is paused
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/PauseRequest" } } }
      responses: *done
  /sandboxes/{sandboxID}/fork:
    parameters: [*id]
    post:
      summary: Start copies of a running sandbox, with its memory
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/ForkRequest" } } }
      responses:
        "201":
          description: One entry for each copy; each can fail alone.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/ForkResult" } } } }
        default: *failure
  /sandboxes/{sandboxID}/snapshots:
    parameters: [*id]
    post:
      summary: Save a running sandbox as a snapshot, which is usable as a template
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/SnapshotRequest" } } }
      responses:
        "201":
          description: The snapshot. DELETE /templates/{snapshotID} removes it.
          content: { application/json: { schema: { $ref: "#/components/schemas/Snapshot" } } }
        default: *failure
  /snapshots:
    get:
      summary: List snapshots, newest first
      parameters:
        - { name: sandboxID, in: query, schema: { type: string } }
        - { name: name, in: query, schema: { type: string } }
        - *limit
        - *nextToken
      responses:
        "200":
          description: One page.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Snapshot" } } } }
        default: *failure
  /api/sandboxes/{sandboxID}/rollback:
    parameters: [*id]
    post:
      summary: Return a sandbox to a snapshot, keeping its id, tokens, settings and end. A paused one is left running.
      description: It keeps its runtime too, unless the snapshot's memory needs a stronger one. Memory that needs a weaker one is refused.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/RollbackRequest" } } }
      responses: { "200": *detail, default: *failure }
  /api/sandboxes/{sandboxID}/diff:
    parameters: [*id]
    get:
      summary: List the files added, changed and removed
      parameters:
        - { name: since, in: query, description: A snapshot. The default is the sandbox's template., schema: { type: string } }
        - { name: path, in: query, description: Only this absolute path and what is beneath it., schema: { type: string } }
        - { name: patch, in: query, description: Also give a unified patch of text files., schema: { type: boolean } }
      responses:
        "200":
          description: The changes, sorted by path.
          content: { application/json: { schema: { $ref: "#/components/schemas/Diff" } } }
        default: *failure
  /sandboxes/{sandboxID}/metrics:
    parameters: [*id]
    get:
      summary: Give the last hour's samples, oldest first
      parameters:
        - { name: start, in: query, description: Unix seconds., schema: { type: integer, format: int64 } }
        - { name: end, in: query, description: Unix seconds., schema: { type: integer, format: int64 } }
      responses:
        "200":
          description: The samples; none for a paused sandbox.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Metric" } } } }
        default: *failure
  /sandboxes/{sandboxID}/logs:
    parameters: [*id]
    get:
      summary: Give what happened to a sandbox, oldest first, also for a day after it has ended
      parameters:
        - { name: start, in: query, description: Unix milliseconds., schema: { type: integer, format: int64 } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 1000 } }
      responses:
        "200":
          description: The same entries in two forms.
          content: { application/json: { schema: { $ref: "#/components/schemas/SandboxLogs" } } }
        default: *failure
  /api/pools:
    get:
      summary: Describe the pools of ready sandboxes
      responses:
        "200":
          description: The pools.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Pool" } } } }
        default: *failure
  /api/runtimes:
    get:
      summary: Say which runtimes this server can run, from the weakest isolation to the strongest
      responses:
        "200":
          description: Every runtime. A key's profiles may allow fewer.
          content: { application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Runtime" } } } }
        default: *failure
components:
  securitySchemes:
    apiKey: { $ref: "common.yaml#/components/securitySchemes/apiKey" }
  schemas:
    NewSandbox:
      type: object
      additionalProperties: false
      properties:
        templateID: { type: string, description: "A template's id, name or name:tag, or a snapshot's id. The profile's if absent, or else base." }
        profile: { type: string, description: "A trust profile. If absent, the key's first, or none for an admin." }
        runtime: { type: string, description: "container, gvisor or microvm. By default the profile's; failing that the template's." }
        timeout: &timeout { type: integer, minimum: 0, description: Seconds of life; 300 if absent., x-go-type-skip-optional-pointer: false }
        metadata: &strings { type: object, additionalProperties: { type: string } }
        envVars: *strings
        size: { type: string, description: "small, medium or large: the CPUs and memory that the next two leave out." }
        cpuCount: { type: integer, minimum: 1, description: The template's if absent. }
        memoryMB: { type: integer, minimum: 128, description: The template's if absent. }
        diskSizeMB: { type: integer, minimum: 16, description: Room for files beyond the template's own. }
        fresh: { type: boolean, description: Start a machine for this request and leave the pool alone. }
        secure: { type: boolean, description: Must be true; every sandbox needs its token., x-go-type-skip-optional-pointer: false }
        allow_internet_access: &tristate { type: boolean, x-go-type-skip-optional-pointer: false }
        network: &network
          allOf: [{ $ref: "network.yaml#/components/schemas/Network" }]
          x-go-type-skip-optional-pointer: false
        autoPause: { type: boolean, description: Pause at the end of its life instead of being killed. }
        autoPauseMemory: &memory
          type: boolean
          description: False keeps files only. True is refused where memory cannot be saved. If absent, memory is kept where it can be.
          x-go-type-skip-optional-pointer: false
        autoResume:
          allOf: [{ $ref: "#/components/schemas/AutoResume" }]
          x-go-type-skip-optional-pointer: false
        idleTimeoutMs:
          type: integer
          format: int64
          minimum: 0
          description: >-
            Pause it after this long without a request, traffic or real CPU use, and resume it on traffic. Each use moves
            its deadline. At least 1000. If 0 or absent, the metadata cubby.idleTimeoutMs, or else the profile's.
        pausedRetentionSeconds: &retention
          type: integer
          format: int64
          nullable: true
          description: How long it is kept after each pause, from an hour to 100 years. Null is for ever.
          x-go-type-skip-optional-pointer: false
        volumeMounts: &volumeMounts { type: array, items: { $ref: "volumes.yaml#/components/schemas/VolumeMount" } }
        mcp: { type: object, nullable: true, description: Refused. }
        iam: { type: object, nullable: true, description: Refused. }
    AutoResume:
      type: object
      required: [enabled]
      properties:
        enabled: { type: boolean, description: Traffic resumes the paused sandbox. Refused where memory cannot be saved. }
    Sandbox:
      type: object
      required: [sandboxID, templateID, clientID, envdVersion, domain, envdAccessToken, trafficAccessToken]
      properties:
        sandboxID: { type: string }
        templateID: { type: string }
        alias: { type: string }
        clientID: { type: string }
        envdVersion: { type: string }
        cpuCount: { type: integer }
        memoryMB: { type: integer }
        domain: { type: string }
        envdAccessToken: { type: string, description: Goes in X-Access-Token beside E2b-Sandbox-Id and E2b-Sandbox-Port. }
        trafficAccessToken: { type: string }
    SandboxState: { type: string, enum: [running, paused] }
    SandboxDetail:
      type: object
      required: [sandboxID, templateID, clientID, envdVersion, startedAt, endAt, state, cpuCount, memoryMB, diskSizeMB, metadata, runtime, emulated, savesMemory, lifecycle, pausedRetentionSeconds, expiresAt]
      properties:
        sandboxID: { type: string }
        templateID: { type: string }
        alias: { type: string }
        clientID: { type: string }
        envdVersion: { type: string }
        startedAt: { type: string, format: date-time }
        endAt: { type: string, format: date-time }
        state: { $ref: "#/components/schemas/SandboxState" }
        cpuCount: { type: integer }
        memoryMB: { type: integer }
        diskSizeMB: { type: integer }
        metadata: *strings
        runtime: { type: string }
        emulated: { type: boolean, description: "Its microVM runs, or last ran, in software, which is no hardware boundary." }
        savesMemory: { type: boolean, description: "If false it cannot be forked, and its pauses and snapshots hold files only." }
        node: { type: string, description: The node of a cluster that runs it. }
        profile: { type: string, description: Absent if it has none. }
        creator: { type: string, description: "key:NAME or sandbox:ID." }
        lifecycle: { $ref: "#/components/schemas/Lifecycle" }
        idleTimeoutMs: { type: integer, format: int64, description: Absent if it has none. }
        pausedRetentionSeconds: *retention
        expiresAt: { type: string, format: date-time, nullable: true, description: When the paused sandbox will be deleted., x-go-type-skip-optional-pointer: false }
        volumeMounts: *volumeMounts
        pauseMode: { type: string, enum: [full, filesystem] }
        allowInternetAccess: *tristate
        network: *network
        domain: { type: string, description: Not in lists. }
        envdAccessToken: { type: string, description: Not in lists. }
    Lifecycle:
      type: object
      required: [onTimeout, autoResume]
      properties:
        onTimeout: { type: string, enum: [kill, pause] }
        autoResume: { type: boolean }
    ConnectRequest:
      type: object
      properties:
        timeout: *timeout
        memory: { type: boolean, description: False boots a paused sandbox afresh from its files., x-go-type-skip-optional-pointer: false }
        autoPause: *tristate
        cpuCount: { type: integer, minimum: 1, description: Only with a fresh boot. }
        memoryMB: { type: integer, minimum: 128, description: Only with a fresh boot. }
    RetentionRequest:
      type: object
      required: [pausedRetentionSeconds]
      properties:
        pausedRetentionSeconds: *retention
    TimeoutRequest:
      type: object
      required: [timeout]
      properties:
        timeout: { type: integer, minimum: 0, nullable: true, x-go-type-skip-optional-pointer: false }
    PauseRequest:
      type: object
      properties:
        memory: *memory
        requireHealthyGuest: { type: boolean, description: Answer 503 and keep running if the agent is silent. }
    ForkRequest:
      type: object
      properties:
        count: { type: integer, minimum: 1, maximum: 100, x-go-type-skip-optional-pointer: false }
        timeout: *timeout
    ForkResult:
      type: object
      properties:
        sandbox:
          allOf: [{ $ref: "#/components/schemas/Sandbox" }]
          x-go-type-skip-optional-pointer: false
        error:
          allOf: [{ $ref: "common.yaml#/components/schemas/Error" }]
          x-go-type-skip-optional-pointer: false
    SnapshotRequest:
      type: object
      properties:
        name: { type: string, description: "name or name:tag. Using it again points it at the new snapshot." }
        memory: *memory
    Snapshot:
      type: object
      required: [snapshotID, names, sandboxID, createdAt, runtime, memory]
      properties:
        snapshotID: { type: string }
        names: { type: array, items: { type: string } }
        sandboxID: { type: string }
        createdAt: { type: string, format: date-time }
        runtime: { type: string }
        memory: { type: boolean }
    RollbackRequest:
      type: object
      required: [snapshotID]
      properties:
        snapshotID: { type: string }
    Diff:
      type: object
      required: [changes, truncated]
      properties:
        changes: { type: array, items: { $ref: "#/components/schemas/FileChange" } }
        patch: { type: string }
        truncated: { type: boolean, description: A limit cut the list or the patch; narrow it with path. }
    FileChange:
      type: object
      required: [path, kind, type, size]
      properties:
        path: { type: string }
        kind: { type: string, enum: [added, changed, removed] }
        type: { type: string }
        size: { type: integer, format: int64 }
    Metric:
      type: object
      required: [timestamp, timestampUnix, cpuCount, cpuUsedPct, memUsed, memTotal, memCache, diskUsed, diskTotal]
      properties:
        timestamp: { type: string, format: date-time }
        timestampUnix: &int64 { type: integer, format: int64 }
        cpuCount: { type: integer }
        cpuUsedPct: { type: number, format: double, description: 100 is all of the sandbox's CPUs. }
        memUsed: *int64
        memTotal: *int64
        memCache: *int64
        diskUsed: *int64
        diskTotal: *int64
    SandboxLogs:
      type: object
      required: [logs, logEntries]
      properties:
        logs: { type: array, items: { $ref: "#/components/schemas/LogLine" } }
        logEntries: { type: array, items: { $ref: "#/components/schemas/LogEntry" } }
    LogLine:
      type: object
      required: [timestamp, line]
      properties:
        timestamp: { type: string, format: date-time }
        line: { type: string, description: The entry as a JSON object. }
    LogEntry:
      type: object
      required: [timestamp, level, message, fields]
      properties:
        timestamp: { type: string, format: date-time }
        level: { type: string, description: "info, warn or error." }
        message: { type: string }
        fields: *strings
    Runtime:
      type: object
      required: [name, isDefault, available, savesMemory, savesMemoryWithVolumes]
      properties:
        name: { type: string }
        isDefault: { type: boolean }
        available: { type: boolean, description: "This host, or another node of its cluster, can run it." }
        reason: { type: string, description: Why it is not available. }
        savesMemory: { type: boolean }
        savesMemoryWithVolumes: { type: boolean }
    Pool:
      type: object
      required: [templateID, buildID, runtime, cpuCount, memoryMB, diskSizeMB, ready, target, hits, misses]
      properties:
        templateID: { type: string }
        alias: { type: string }
        buildID: { type: string }
        runtime: { type: string }
        cpuCount: { type: integer }
        memoryMB: { type: integer }
        diskSizeMB: { type: integer }
        ready: { type: integer }
        target: { type: integer }
        hits: *int64
        misses: *int64
        error: { type: string, description: Why the last refill failed. }
        retryAt: { type: string, format: date-time, x-go-type-skip-optional-pointer: false }
