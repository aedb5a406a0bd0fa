# Two warm servers. Take `replicas` out if you add an autoscaler.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: udp-game
spec:
  replicas: 2
  template:
    spec:
      ports:
        - name: game
          containerPort: 7654
      template:
        spec:
          containers:
            - name: game
              image: billet-udp-game
              imagePullPolicy: IfNotPresent
              resources:
                requests: {cpu: 20m, memory: 32Mi}
                limits: {memory: 64Mi}
