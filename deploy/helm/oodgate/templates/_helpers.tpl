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

{{/* A value as it was written. Helm reads numbers as floats, and would print 20270102 as 2.0270102e+07. */}}
{{- define "oodgate.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* The container's variables by name, as JSON. Those in `env` take the place of the chart's own. */}}
{{- define "oodgate.variables" -}}
{{- $given := .Values.env | default dict -}}
{{- $path := include "oodgate.text" .Values.bundle.path -}}
{{- if and $path (not .Values.bundle.volume) -}}
{{- fail "bundle.path is a folder in bundle.volume, which is not set. For a bundle inside the image, set env.OODGATE_BUNDLE." -}}
{{- end -}}
{{- if and $path (hasKey $given "OODGATE_BUNDLE") -}}
{{- fail "Set bundle.path or env.OODGATE_BUNDLE, not both." -}}
{{- end -}}
{{- if and .Values.apiKeysSecret (hasKey $given "OODGATE_API_KEYS") -}}
{{- fail "Set apiKeysSecret or env.OODGATE_API_KEYS, not both." -}}
{{- end -}}
{{- $own := dict "OODGATE_TIMEOUT" .Values.timeoutSeconds "OODGATE_GRACE" .Values.graceSeconds -}}
{{- if .Values.gpu }}{{ $_ := set $own "OODGATE_DEVICE" "cuda" }}{{ end -}}
{{- if .Values.bundle.volume }}{{ $_ := set $own "OODGATE_BUNDLE" (printf "/bundles/%s" $path) }}{{ end -}}
{{- range $name, $value := $given }}{{ $_ := set $own $name $value }}{{ end -}}
{{- toJson $own -}}
{{- end -}}
