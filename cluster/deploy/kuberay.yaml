# Runs Shoal on a Ray cluster that adds pods when agents are queued. It needs KubeRay 1.5.1 and Kubernetes 1.29, or
# later. Replace `shoal:latest` with your own image, and create the secrets `shoal-environment` and `shoal-tls` first.
# See docs/deploy.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shoal # KubeRay gives it the autoscaler's role. Annotate it to give the head a cloud identity.
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shoal-home
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: shoal-gateway
spec:
  selector:
    ray.io/cluster: shoal
    ray.io/node-type: head
  ports:
    - { name: https, port: 7433, targetPort: 7433 }
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: shoal
spec:
  rayVersion: "2.61.0"
  # KubeRay generates a token in the secret `shoal`. It passes that to Ray, to the autoscaler, and to the init
  # container in which a worker waits for the head.
  authOptions: { mode: token }
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 60
  headGroupSpec:
    rayStartParams:
      resources: '"{\"shoal_agents\": 48}"'
    template:
      spec:
        serviceAccountName: shoal
        enableServiceLinks: false # Kubernetes would set variables such as SHOAL_GATEWAY_PORT=tcp://...
        shareProcessNamespace: true # the daemon watches the supervisor, which runs in Ray's container
        terminationGracePeriodSeconds: 200
        securityContext:
          runAsNonRoot: true
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
        initContainers:
          # This is a sidecar: Kubernetes restarts it, although autoscaler v2 sets the pod's restartPolicy to Never.
          # It must have no startupProbe, which would keep Ray's container from starting.
          - name: shoal
            image: &image shoal:latest
            restartPolicy: Always
            command: [bash, -c]
            args:
              - |
                until ray health-check --address 127.0.0.1:6379; do echo "waiting for Ray"; sleep 2; done
                exec shoal cluster attach 127.0.0.1:6379 --foreground
            envFrom:
              - secretRef: { name: shoal-environment }
            env:
              - { name: RAY_AUTH_MODE, value: token }
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: { name: shoal, key: auth_token }
              - { name: SHOAL_GATEWAY_HOST, value: 0.0.0.0 }
              - { name: SHOAL_GATEWAY_CERT, value: /etc/shoal/tls/tls.crt }
              - { name: SHOAL_GATEWAY_KEY, value: /etc/shoal/tls/tls.key }
            ports:
              - { name: gateway, containerPort: 7433 }
            readinessProbe:
              httpGet: { path: /healthz, port: 7433, scheme: HTTPS }
              timeoutSeconds: 6
              failureThreshold: 6 # a head whose CPUs are full can fail a few checks
            livenessProbe: # this fails if the daemon is frozen, but not if the store is down
              exec:
                command: [shoal, status]
              periodSeconds: 60
              timeoutSeconds: 15
            resources:
              requests: { cpu: 500m, memory: 1Gi }
              limits: { memory: 2Gi }
            volumeMounts:
              - &home { name: home, mountPath: /home/shoal }
              - &ray-sockets { name: ray-logs, mountPath: /tmp/ray } # KubeRay mounts this name in the autoscaler
              - { name: tls, mountPath: /etc/shoal/tls, readOnly: true }
        containers:
          - name: ray # KubeRay adds its command and its probes
            image: *image
            env: &ray-settings
              - { name: RAY_USAGE_STATS_ENABLED, value: "0" }
            resources: &size
              requests: { cpu: "2", memory: 8Gi }
              limits: { cpu: "2", memory: 8Gi }
            lifecycle:
              preStop: # Kubernetes stops a sidecar last, but agents need Ray in order to save their variables
                exec:
                  command: [shoal, down]
            volumeMounts: [*home, *ray-sockets]
        volumes:
          - name: home
            persistentVolumeClaim: { claimName: shoal-home }
          - name: ray-logs
            emptyDir: {}
          - name: tls
            secret: { secretName: shoal-tls }
  workerGroupSpecs:
    - groupName: agents
      replicas: 0
      minReplicas: 0
      maxReplicas: 20
      rayStartParams:
        resources: '"{\"shoal_agents\": 48}"'
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 200
          securityContext: { runAsNonRoot: true }
          containers:
            - name: ray
              image: *image
              env: *ray-settings
              resources: *size
