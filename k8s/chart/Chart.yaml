apiVersion: v2
name: sublet
description: An event-driven autoscaler for applications that share one Kubernetes grid.
type: application
version: 0.2.0
appVersion: 0.2.0
# Scheduling gates are stable from here on.
kubeVersion: ">=1.30.0-0"
