apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "oodgate.metadata" . }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "oodgate.selector" . | nindent 6 }}
