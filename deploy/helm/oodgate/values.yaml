# An image built from the project's Dockerfile and pushed where the cluster can pull it.
image:
  repository: oodgate
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2  # unless autoscaling is on
gpu: false  # one GPU for each replica; needs the cuda image
resources:
  requests: {cpu: "2", memory: 2Gi}
  limits: {cpu: "2", memory: 6Gi}  # the CPU limit sets the thread and process counts; give a GPU about 16
nodeSelector: {}
tolerations: []

bundle:
  volume: {}  # any volume source, such as {persistentVolumeClaim: {claimName: bundles}}; empty for the default bundle
  path: ""  # the bundle's folder in that volume; changing it rolls the replicas
cacheVolume: {}  # a volume source for compiled models, which shortens GPU starts; empty for an emptyDir

apiKeysSecret: ""  # a Secret whose `keys` entry holds comma-separated API keys
timeoutSeconds: 10
graceSeconds: 5
env: {}  # any other settings, such as OODGATE_CLASS_METRICS: "true"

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
