# An incremental build every night at 02:00 UTC that keeps the last seven versions. It runs on the pod's own cores; add
# Beam's options to `args` to submit it to a cluster.
# Set the image and the config, then: kubectl apply -f deploy/cronjob.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tokenbeam
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      backoffLimit: 2 # A retry resumes from the completed work.
      podFailurePolicy:
        rules:
          - action: FailJob # Exit code 2 is a config error, which a retry cannot fix.
            onExitCodes: {operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: build
              image: tokenbeam:0.1.0
              command: [tokenbeam]
              args:
                - build
                - gs://my-bucket/reviews.yaml
                - --set=output.incremental=true
                - --set=output.keep=7
                - --direct_num_workers=4 # The default would be the node's CPU count, not the pod's.
                - --json
              envFrom:
                - secretRef: {name: tokenbeam, optional: true} # Such as AWS_ACCESS_KEY_ID and HF_TOKEN.
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {memory: 8Gi}
