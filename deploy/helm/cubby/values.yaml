# Where you pushed the image that `make image` writes. The repository and the tag are required.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required: s3://BUCKET[/PREFIX][?endpoint=http://HOST:PORT&region=REGION]. The bucket must exist.
blobURL: ""

# The API is then at api.DOMAIN, and a sandbox's ports at PORT-ID.DOMAIN.
domain: ""

secrets:
  # Required: postgres://USER:PASSWORD@HOST/DATABASE
  databaseURL: ""
  # Leave both empty to reach the bucket by the instance's or the service account's role.
  awsAccessKeyID: ""
  awsSecretAccessKey: ""
  # The next two are generated if empty, and kept through upgrades and an uninstall. That needs
  # Helm to see the cluster: with `helm template` or Argo CD, set them or use existingSecret.
  # The admin key. E2B's clients want e2b_ and 40 hex digits.
  apiKey: ""
  # Encrypts secrets and derives tokens, so it can never change. 32 characters or more.
  serverKey: ""

# In place of `secrets`: a Secret of yours with CUBBY_DATABASE_URL, CUBBY_API_KEY, CUBBY_SERVER_KEY
# and, if needed, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Pods read it when they start.
existingSecret: ""

# The server's configuration file, such as {max-lifetime: 2h, pool: {base: 8}}. See docs/server.md.
settings: {}

# The directory on each node for its identity, its cache and its volumes' disks. One for each release.
hostPath: /var/lib/cubby

# How long a stopping pod may take to hand its sandboxes to other nodes. What is left then is lost.
terminationGracePeriodSeconds: 600
# How long a stopping pod first carries on, while the Service stops sending it requests.
preStopSeconds: 5
# How many nodes an upgrade drains at once. The others need room for their sandboxes.
maxUnavailable: 1

service:
  type: ClusterIP
  port: 8787
  annotations: {}

# Routes *.DOMAIN to the Service.
ingress:
  enabled: false
  className: ""
  # A TLS Secret whose certificate covers *.DOMAIN.
  tlsSecret: ""
  # Sandboxes' traffic has long streams, WebSockets and large uploads.
  # Tell any other controller the same: no buffers, no limit on size, long timeouts.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"

serviceAccount:
  # For a role that opens the bucket. Cubby does not call Kubernetes.
  annotations: {}

# Sandboxes run inside the pod, so these cover them too.
resources: {}

# Memory moves only between CPUs with the same features, so choose nodes of one kind.
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}

# For a proxy's variables, or a private CA's file.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
