{{- define "oodgate.name" -}}
{{- ternary .Release.Name (printf "%s-oodgate" .Release.Name) (contains "oodgate" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "oodgate.selector" -}}
app.kubernetes.io/name: oodgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Ends inside `labels`, so that a template can add its own. */}}
{{- define "oodgate.metadata" -}}
metadata:
  name: {{ include "oodgate.name" . }}
  labels:
    {{- include "oodgate.selector" . | nindent 4 }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
