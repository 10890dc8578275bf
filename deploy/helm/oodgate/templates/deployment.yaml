{{- $variables := include "oodgate.variables" . | fromJson -}}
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
      enableServiceLinks: false
      automountServiceAccountToken: false
      # What the service may need to answer a full batch, and 10 s to spare.
      {{- $batchSeconds := mulf ($variables.OODGATE_MAX_IMAGES | default 256) 0.25 }}
      terminationGracePeriodSeconds: {{ addf $variables.OODGATE_GRACE $variables.OODGATE_TIMEOUT $batchSeconds 10 | ceil | int }}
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
          image: "{{ .Values.image.repository }}:{{ include "oodgate.text" .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports: [{name: http, containerPort: {{ $variables.OODGATE_PORT | default 8000 | int }}}]
          env:
            {{- range $name, $value := $variables }}
            - {name: {{ quote $name }}, value: {{ include "oodgate.text" $value | quote }}}
            {{- end }}
            {{- with .Values.apiKeysSecret }}
            - name: OODGATE_API_KEYS
              valueFrom:
                secretKeyRef: {name: {{ include "oodgate.text" . | quote }}, key: keys}
            {{- end }}
          {{- $gpu := ternary (dict "limits" (dict "nvidia.com/gpu" 1)) dict (.Values.gpu | default false) }}
          resources: {{ merge (deepCopy (.Values.resources | default dict)) $gpu | toJson }}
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
