{{/*
A JSON list of the names of the nodes that have a resource matching PATTERN, and meet none of REQUIREMENTS.
Takes (list PATTERN REQUIREMENTS). It is empty where Helm cannot read the cluster.
*/}}
{{- define "gputop.unlabelledNodes" -}}
{{- $pattern := first . -}}
{{- $requirements := last . -}}
{{- $names := list -}}
{{- range $node := (lookup "v1" "Node" "" "").items -}}
  {{- $wanted := false -}}
  {{- range $name, $count := dig "status" "capacity" dict $node -}}
    {{- if and (ne (toString $count) "0") (regexMatch $pattern $name) }}{{ $wanted = true }}{{ end -}}
  {{- end -}}
  {{- $labels := set (deepCopy (dig "metadata" "labels" dict $node)) "metadata.name" $node.metadata.name -}}
  {{- range $wanted | ternary $requirements list -}}
    {{- if and .key (hasKey $labels .key) -}}
      {{- if or (eq .operator "Exists") (and (eq .operator "In") (has (get $labels .key) .values)) -}}
        {{- $wanted = false -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- if $wanted }}{{ $names = append $names $node.metadata.name }}{{ end -}}
{{- end -}}
{{ toJson $names }}
{{- end }}

{{/* Node selector terms for the nodes that meet one of ANY_OF and all of ALL_OF. Takes (list ANY_OF ALL_OF). */}}
{{- define "gputop.nodeTerms" -}}
{{- $anyOf := first . -}}
{{- $allOf := last . -}}
{{- $names := list -}}
{{- $hasTerm := false -}}
{{- range $anyOf | default (list dict) }}
{{- if .resource }}
{{- $names = concat $names (include "gputop.unlabelledNodes" (list .resource $anyOf) | fromJsonArray) }}
{{- else if and (eq (.key | default "") "metadata.name") (eq .operator "In") }}
{{- $names = concat $names .values }}
{{- else }}
{{- $hasTerm = true }}
- matchExpressions:
    {{- range prepend $allOf . | compact }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- /* A field selector takes one name. */}}
{{- range $names | uniq | sortAlpha }}
- matchFields: [{key: metadata.name, operator: In, values: [{{ quote . }}]}]
  {{- with $allOf }}
  matchExpressions: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if not (or $hasTerm $names) }}
{{- /* The list may not be empty, and an empty term matches no node. */}}
- {}
{{- end }}
{{- end }}
