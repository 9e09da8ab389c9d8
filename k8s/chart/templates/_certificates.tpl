{{/* Each template here takes a list: the root context, and "gateway" or "webhook". */}}

{{/* The name differs by who makes the Secret, so that Helm and cert-manager never own the same one. */}}
{{- define "sublet.tlsSecret" -}}
{{ include "sublet.name" (first .) }}-{{ last . }}-{{ empty (first .).Values.certManager.issuerRef | ternary "self-signed" "issued" }}
{{- end }}

{{- define "sublet.hosts" -}}
{{- $root := first . }}
{{- $service := printf "%s-%s" (include "sublet.name" $root) (last .) }}
{{- $short := printf "%s.%s" $service $root.Release.Namespace }}
{{- $hosts := list (printf "%s.svc" $short) }}
{{- if eq (last .) "gateway" }}
{{- $hosts = concat $hosts (list $service $short (printf "%s.svc.%s" $short $root.Values.clusterDomain)) $root.Values.gateway.extraHosts }}
{{- end }}
{{- $addresses := list }}
{{- range $hosts }}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ end }}
{{- end }}
{{- range $addresses }}{{ $hosts = without $hosts . }}{{ end }}
{{- dict "names" (uniq $hosts) "addresses" $addresses | toJson }}
{{- end }}

{{/*
Returns the annotations and data of the self-signed Secret. An existing Secret is kept until its
hosts change or it has less than a year left. The CA's key is thrown away, so it can sign nothing else.
*/}}
{{- define "sublet.certificate" -}}
{{- $root := first . }}
{{- $memo := printf "certificateOf%s" (last .) }}
{{- /* Cache the certificate in the root context, because several templates must all get the same one. */}}
{{- if not (hasKey $root $memo) }}
{{- $hosts := include "sublet.hosts" . | fromJson }}
{{- $listed := concat $hosts.names $hosts.addresses | join "," }}
{{- $found := lookup "v1" "Secret" $root.Release.Namespace (include "sublet.tlsSecret" .) }}
{{- $said := dig "metadata" "annotations" dict $found }}
{{- $isCurrent := lt (date "2006-01-02" now) (get $said "sublet.dev/renew-after") }}
{{- if and $isCurrent (eq (get $said "sublet.dev/hosts") $listed) }}
{{- $_ := set $root $memo (dict "annotations" (pick $said "sublet.dev/hosts" "sublet.dev/renew-after") "data" $found.data) }}
{{- else }}
{{- $ca := genCAWithKey (printf "sublet-%s-ca" (last .)) 3650 (genPrivateKey "ecdsa") }}
{{- $signed := genSignedCertWithKey (printf "sublet-%s" (last .)) $hosts.addresses $hosts.names 3650 $ca (genPrivateKey "ecdsa") }}
{{- $annotations := dict "sublet.dev/hosts" $listed "sublet.dev/renew-after" (now | dateModify "78840h" | date "2006-01-02") }}
{{- $data := dict "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) "ca.crt" (b64enc $ca.Cert) }}
{{- $_ := set $root $memo (dict "annotations" $annotations "data" $data) }}
{{- end }}
{{- end }}
{{- get $root $memo | toJson }}
{{- end }}
