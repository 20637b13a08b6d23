apiVersion: apps/v1
kind: Deployment
metadata:
  name: jagtree
  labels: {app.kubernetes.io/name: jagtree}
spec:
  # No `replicas`: the autoscaler owns the number, and each apply would reset it.
  selector:
    matchLabels: {app.kubernetes.io/name: jagtree}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: jagtree}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service named jagtree-* would set JAGTREE_* variables
      terminationGracePeriodSeconds: 40  # the pause, the drain, and time to exit
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: jagtree}
      containers:
        - name: jagtree
          image: jagtree:cpu
          env:
            - {name: JAGTREE_TOKEN_FILE, value: /etc/jagtree/token}
            - {name: JAGTREE_DRAIN_SECONDS, value: "20"}
            - {name: JAGTREE_MAX_BYTES_IN_FLIGHT, value: 4GiB}
            - {name: JAGTREE_PINNED_TREE_BYTES, value: 4GiB}
            - name: JAGTREE_THREADS  # or the kernels would count the whole node's cores
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          resources:
            # No CPU limit: throttling shows up as tail latency. Memory is the two limits above,
            # plus the current trees and the process itself.
            requests: {cpu: "2", memory: 12Gi}
            limits: {memory: 12Gi}
          # Up to ten minutes for compiling kernels and loading trees.
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 5
            timeoutSeconds: 3
          # Slow to give up: restarting a replica that is merely busy adds to the others' load.
          livenessProbe:
            grpc: {port: 50051}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # still serving, while the pod's address leaves DNS
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trees, mountPath: /data/trees, readOnly: true}
            - {name: token, mountPath: /etc/jagtree, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: trees
          persistentVolumeClaim: {claimName: jagtree-trees, readOnly: true}
        - name: token
          secret:
            secretName: jagtree-token
            items: [{key: token, path: token}]
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
