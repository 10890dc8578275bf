apiVersion: v1
kind: Service
{{ include "oodgate.metadata" . }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "oodgate.selector" . | nindent 4 }}
  ports: [{name: http, port: {{ .Values.service.port }}, targetPort: http}]
