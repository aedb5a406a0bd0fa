# The Fleet that the demo starts with. See docs/tutorial.md.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: game
spec:
  replicas: 3
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      lists: {players: {capacity: 4}}
      template:
        spec:
          containers:
            - name: game
              image: billet-udp-game
              env: [{name: ACKNOWLEDGE_AFTER, value: 200ms}]
