# Two p5.48xlarge nodes with the device plugins for GPUs and EFA, and the image of ../container.
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: trainer
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: trainer
      restartPolicy: Never
      # It needs the image, variables and devices of the job. If it fails: kubectl logs POD -c doctor
      initContainers:
        - name: doctor
          image: &image trainer
          command: [railyard, doctor]
          env: &env
            - {name: OFI_NCCL_REQUIRE_EFA, value: "1"}
          resources: &resources
            limits:
              nvidia.com/gpu: 8
              vpc.amazonaws.com/efa: 32
      containers:
        - name: trainer
          image: *image
          command:
            - sh
            - -c
            - >-
              exec torchrun --nnodes 2 --nproc-per-node 8 --node-rank "$JOB_COMPLETION_INDEX"
              --master-addr trainer-0.trainer /workspace/all_reduce.py
          env: *env
          resources: *resources
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: shared-memory, emptyDir: {medium: Memory}}
