# Scores the lake each hour. Parts that have not changed are not done again.
# With an image built with EXTRAS=[ray], add `--engine ray` and set RAY_ADDRESS.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: spanjudge-score
spec:
  schedule: "15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: score
              image: registry.example.com/spanjudge:0.1.2
              # 100 and 101 are findings about the agents; the job itself went well.
              command: [sh, -c, 'spanjudge "$@"; code=$?; [ $code = 100 ] || [ $code = 101 ] || exit $code', --]
              args: [score, "s3://my-bucket/lake", --config, /etc/spanjudge/spanjudge.toml]
              envFrom:
                - secretRef: {name: spanjudge}
              resources:
                requests: {cpu: "1", memory: 1Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /etc/spanjudge, readOnly: true}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: config
              configMap: {name: spanjudge}
            - name: scratch
              emptyDir: {}
