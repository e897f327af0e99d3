# Four trainers, for the servers of pservers.yaml. The claim `clicks` must hold the data.
# To add servers, scale the StatefulSet and list them here. Once a trainer's pod has the new file:
#     kubectl exec job/clicks -- trainer resize --conf /etc/sherd/job.yaml
# To remove some, resize first and scale down afterwards.
# The others take over from a trainer whose pod is lost. To add trainers, up to one for each 256 rows
# of a batch, raise the Job's completions and parallelism together, and leave job.yaml as it is.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clicks-job
data:
  job.yaml: |
    name: clicks
    data:
      train: /data/train
      eval_fraction: 0.02
      label: clicked
      dense: [price, age]
      sparse: [user, item, ad]
    train:
      threads: 4
      batch_size: 4096   # 256 rows for each thread of each trainer
    cluster:
      pservers: ["pserver-0.pserver:6164", "pserver-1.pserver:6164", "pserver-2.pserver:6164"]
      replicas: 2   # a lost server costs no step
      trainers: 4   # the Job's first completions and parallelism
      rpc_deadline: 10m
      secret_file: /secret/key
    checkpoint:
      dir: clicks
---
apiVersion: batch/v1
kind: Job
metadata:
  name: clicks
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 20
  podFailurePolicy:
    rules:
      - action: Ignore   # a drained node does not count against backoffLimit
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 3]}
  template:
    metadata:
      labels: {app: sherd-trainer}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1800   # SIGTERM saves a checkpoint
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 6164, fsGroup: 6164}
      containers:
        - name: trainer
          image: sherd:0.2.0
          command: [trainer, --conf, /etc/sherd/job.yaml]
          resources:
            requests: {cpu: "4", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: job, mountPath: /etc/sherd}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: secret, mountPath: /secret}
      volumes:
        - name: secret
          secret: {secretName: sherd, defaultMode: 288}   # 0440
        - name: job
          configMap: {name: clicks-job}
        - name: data
          persistentVolumeClaim: {claimName: clicks, readOnly: true}
