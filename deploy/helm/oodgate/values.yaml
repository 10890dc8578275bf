# An image built from the project's Dockerfile and pushed where the cluster can pull it.
image:
  repository: oodgate
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2  # unless autoscaling is on
gpu: false  # one GPU for each replica; needs the cuda image
resources:
  requests: {cpu: 500m, memory: 1536Mi}  # fits a two-core node; ask for the limit where speed must be steady
  limits: {cpu: "2", memory: 6Gi}  # the CPU limit sets the thread and process counts; give a GPU about 16
nodeSelector: {}
tolerations: []

bundle:
  # Any volume source; empty for the default bundle. Replicas run on several nodes, so a claim needs the access mode
  # ReadOnlyMany or ReadWriteMany: {persistentVolumeClaim: {claimName: bundles, readOnly: true}}
  volume: {}
  path: ""  # the bundle's folder in that volume; changing it rolls the replicas
cacheVolume: {}  # for compiled models, which shortens GPU starts; a claim needs ReadWriteMany. Empty for an emptyDir.

apiKeysSecret: ""  # a Secret whose `keys` entry holds comma-separated API keys
timeoutSeconds: 10
graceSeconds: 5
env: {}  # any other settings, such as OODGATE_CLASS_METRICS: "true". They override the values above.

service:
  type: ClusterIP
  port: 80

disruptionBudget:
  maxUnavailable: 1

autoscaling:
  enabled: false  # needs oodgate_queue_pressure in the custom metrics API, as prometheus-adapter provides
  minReplicas: 2
  maxReplicas: 10
  queuePressure: 100m

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
