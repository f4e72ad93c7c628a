# Profiles an unchanged image. The init container fills a shared volume, and the application starts
# through the entry point in it. Replace both images, the application's command and the claim.
apiVersion: v1
kind: Pod
metadata:
  name: profiled
spec:
  restartPolicy: Never
  initContainers:
    - name: stage
      image: rankscope:latest  # from the Dockerfile beside this file
      imagePullPolicy: IfNotPresent
      command: [rankscope, stage, /rankscope]
      volumeMounts:
        - {name: rankscope, mountPath: /rankscope}
  containers:
    - name: application
      image: your-application:latest
      command: [/rankscope/entrypoint, --output, /results/profile.h5, --, /app]
      volumeMounts:
        - {name: rankscope, mountPath: /rankscope, readOnly: true}
        - {name: chunks, mountPath: /dev/shm}  # The default is only 64 MiB.
        - {name: spool, mountPath: /var/tmp}
        - {name: results, mountPath: /results}
  terminationGracePeriodSeconds: 120  # The profile is written after the application ends.
  volumes:
    - {name: rankscope, emptyDir: {}}
    - {name: chunks, emptyDir: {medium: Memory}}
    - {name: spool, emptyDir: {}}
    - {name: results, persistentVolumeClaim: {claimName: results}}
