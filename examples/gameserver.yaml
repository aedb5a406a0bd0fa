# One game server. `kubectl get gs` shows the address and port to send UDP to.
apiVersion: agones.dev/v1
kind: GameServer
metadata:
  name: udp-game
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
