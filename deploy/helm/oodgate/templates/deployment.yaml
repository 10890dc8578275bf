apiVersion: apps/v1
kind: Deployment
{{ include "oodgate.metadata" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 1200
  selector:
    matchLabels: {{- include "oodgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "oodgate.selector" . | nindent 8 }}
    spec:
      # A Service named oodgate would otherwise set OODGATE_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # A full batch has 64 s more than one image.
      terminationGracePeriodSeconds: {{ add .Values.graceSeconds .Values.timeoutSeconds 75 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "oodgate.selector" . | nindent 14 }}
      containers:
        - name: oodgate
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports: [{name: http, containerPort: 8000}]
          env:
            - {name: OODGATE_TIMEOUT, value: {{ quote .Values.timeoutSeconds }}}
            - {name: OODGATE_GRACE, value: {{ quote .Values.graceSeconds }}}
            {{- if .Values.gpu }}
            - {name: OODGATE_DEVICE, value: cuda}
            {{- end }}
            {{- if .Values.bundle.volume }}
            - {name: OODGATE_BUNDLE, value: {{ printf "/bundles/%s" (toString .Values.bundle.path) | quote }}}
            {{- end }}
            {{- with .Values.apiKeysSecret }}
            - name: OODGATE_API_KEYS
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: keys}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - {name: {{ $name }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}}
            {{- end }}
          {{- $gpu := ternary (dict "limits" (dict "nvidia.com/gpu" 1)) dict .Values.gpu }}
          resources: {{ merge (deepCopy .Values.resources) $gpu | toJson }}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 450
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /cache}
            {{- if .Values.bundle.volume }}
            - {name: bundles, mountPath: /bundles, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {{ merge (dict "name" "cache") (.Values.cacheVolume | default (dict "emptyDir" dict)) | toJson }}
        {{- with .Values.bundle.volume }}
        - {{ merge (dict "name" "bundles") . | toJson }}
        {{- end }}
