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
          image: jagtree
          env:
            - {name: JAGTREE_TOKEN_FILE, value: /etc/jagtree/token}
            - {name: JAGTREE_DRAIN_SECONDS, value: "20"}
            - {name: JAGTREE_TLS_CERT, value: /etc/jagtree-tls/tls.crt}
            - {name: JAGTREE_TLS_KEY, value: /etc/jagtree-tls/tls.key}
            # The rest is for `jagtree status`, which checks the certificate as a client does.
            - {name: JAGTREE_TLS_CA, value: /etc/jagtree-tls/ca.crt}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: JAGTREE_TLS_SERVER_NAME, value: jagtree.$(NAMESPACE).svc}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          resources:
            # The server's threads and byte limits follow from the limits.
            requests: {cpu: "2", memory: 12Gi}
            limits: {cpu: "2", memory: 12Gi}
          # A command, because the kubelet's own gRPC probe cannot speak TLS.
          readinessProbe:
            exec:
              command: [jagtree, status, --quiet]
            periodSeconds: 10
            timeoutSeconds: 10
          # Not the health check: a restart does not help a replica that is compiling kernels, or
          # can load no tree. Slow to give up: restarting a busy replica adds to the others' load.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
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
            - {name: tls, mountPath: /etc/jagtree-tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: trees
          persistentVolumeClaim: {claimName: jagtree-trees, readOnly: true}
        - name: token
          secret:
            secretName: jagtree-token
            items: [{key: token, path: token}]
        - name: tls
          secret: {secretName: jagtree-tls}
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
