# Two model servers at https://clicks-serve:6166, for the job of trainers.yaml. They read its
# checkpoints through the servers of pservers.yaml, and restart until there is a first one.
# First:   kubectl create secret generic clicks-token --from-literal=token="$(openssl rand -hex 32)"
#          kubectl create secret tls clicks-tls --cert=cert.pem --key=key.pem
apiVersion: v1
kind: Service
metadata:
  name: clicks-serve
spec:
  selector: {app: sherd-serve, job: clicks}
  ports:
    - {name: https, port: 6166}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clicks-serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: sherd-serve, job: clicks}
  template:
    metadata:
      labels: {app: sherd-serve, job: clicks}
    spec:
      terminationGracePeriodSeconds: 45   # SIGTERM finishes the requests in hand
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 6164, fsGroup: 6164}
      containers:
        - name: serve
          image: sherd:0.2.0
          command: [trainer, serve, --conf, /etc/sherd/job.yaml]
          args:
            - --listen=0.0.0.0:6166
            - --secret-file=/token/token
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --metrics=0.0.0.0:6165
            - --threads=4
          ports:
            - {name: https, containerPort: 6166}
            - {name: metrics, containerPort: 6165}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: https, scheme: HTTPS}
          livenessProbe:   # it passes while the model loads
            httpGet: {path: /v2/health/live, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:   # the Service sends new connections for a moment longer
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: job, mountPath: /etc/sherd}
            - {name: secret, mountPath: /secret}
            - {name: token, mountPath: /token}
            - {name: tls, mountPath: /tls}
      volumes:
        - name: job
          configMap: {name: clicks-job}
        - name: secret
          secret: {secretName: sherd, defaultMode: 288}   # 0440
        - name: token
          secret: {secretName: clicks-token, defaultMode: 288}
        - name: tls
          secret: {secretName: clicks-tls, defaultMode: 288}
---
# Adds the model servers to those who may reach the tables.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pserver-from-serve
spec:
  podSelector:
    matchLabels: {app: sherd-pserver}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: sherd-serve}
      ports:
        - {port: 6164}
