# Three servers, pserver-0.pserver:6164 to pserver-2.pserver:6164, each with a disk of its own.
# First:   kubectl create secret generic sherd --from-literal=key="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: pserver
spec:
  clusterIP: None
  publishNotReadyAddresses: true   # trainers must reach a stopping server, to save
  selector: {app: sherd-pserver}
  ports:
    - {name: sherd, port: 6164}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pserver
spec:
  serviceName: pserver
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sherd-pserver}
  template:
    metadata:
      labels: {app: sherd-pserver}
    spec:
      terminationGracePeriodSeconds: 1800   # SIGTERM has its jobs save a checkpoint
      affinity:   # sherd takes each pod for a host, so two on one node could hold both replicas
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: sherd-pserver}
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 6164, fsGroup: 6164}
      containers:
        - name: pserver
          image: sherd:0.2.0
          command: [pserver, --listen, "0.0.0.0:6164", --secret-file, /secret/key]
          args: [--metrics, "0.0.0.0:6165", --threads, "4"]
          workingDir: /var/lib/sherd
          ports:
            - {name: sherd, containerPort: 6164}
            - {name: metrics, containerPort: 6165}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 12
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sherd}
            - {name: secret, mountPath: /secret}
      volumes:
        - name: secret
          secret: {secretName: sherd, defaultMode: 288}   # 0440
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
# Nodes are drained of one server at a time, which a job with two replicas rides out.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pserver
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sherd-pserver}
---
# Only trainers and other servers may reach the tables. Any pod may read the metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pserver
spec:
  podSelector:
    matchLabels: {app: sherd-pserver}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: sherd-trainer}
        - podSelector:
            matchLabels: {app: sherd-pserver}
      ports:
        - {port: 6164}
    - ports:
        - {port: 6165}
