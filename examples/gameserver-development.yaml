# A game running on your own machine, registered so that a matchmaker can be given it. No Pod is made.
apiVersion: agones.dev/v1
kind: GameServer
metadata:
  name: my-desk
  annotations:
    agones.dev/dev-address: 192.0.2.7
spec:
  ports:
    - name: game
      portPolicy: Static
      hostPort: 7654
  template: {}
