# The demo's Fleet, with a version that starts well and crashes at its first player. See docs/tutorial.md.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: game
spec:
  replicas: 3
  template:
    metadata:
      labels: {app.kubernetes.io/version: "2.0"}
    spec:
      ports: [{name: default, containerPort: 7654}]
      lists: {players: {capacity: 4}}
      template:
        spec:
          containers:
            - name: game
              image: billet-udp-game
              env: [{name: CRASH_ON_PLAY, value: "true"}]
