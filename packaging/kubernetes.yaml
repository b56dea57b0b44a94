apiVersion: v1
kind: Namespace
metadata:
  name: profd
  labels:
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profd
  namespace: profd
  labels:
    app.kubernetes.io/name: profd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profd
  updateStrategy:
    rollingUpdate:
      # No surge: a node's history has one writer.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profd
    spec:
      # The daemon profiles its own PID namespace.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: profd
          # Build packaging/Dockerfile, and name your own registry here.
          image: registry.example/profd:0.1.0
          # A pod's own hostname is not the node's.
          args: ["--label", "host=$(NODE_NAME)"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            # Only a privileged container shares the node's cgroup namespace, which labels need.
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
            # As in profd.service: room for the daemon and a symbol worker at its cap.
            limits:
              cpu: "2"
              memory: 3Gi
          startupProbe:
            exec:
              command: [profctl, status]
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 24
          livenessProbe:
            exec:
              command: [profctl, status]
            periodSeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - name: history
              mountPath: /var/lib/profd
            - name: cache
              mountPath: /var/cache/profd
            - name: socket
              mountPath: /run/profd
            # The pod, namespace and container_name labels come from the names in these two.
            - name: pod-logs
              mountPath: /var/log/pods
              readOnly: true
            - name: container-logs
              mountPath: /var/log/containers
              readOnly: true
      volumes:
        - name: pod-logs
          hostPath:
            path: /var/log/pods
        - name: container-logs
          hostPath:
            path: /var/log/containers
        - name: history
          hostPath:
            path: /var/lib/profd
            type: DirectoryOrCreate
        - name: cache
          hostPath:
            path: /var/cache/profd
            type: DirectoryOrCreate
        - name: socket
          emptyDir: {}
