# A GameServer for a desk: billet-sidecar --local --file local.yaml
# Save it with another state or label, and the game's watch sees the change.
apiVersion: agones.dev/v1
kind: GameServer
metadata:
  name: desk
  labels:
    mode: duel
  annotations:
    map: Café
status:
  state: Allocated
  address: 127.0.0.1
  ports:
    - name: default
      port: 7654
  counters:
    rooms:
      count: 1
      capacity: 4
  lists:
    players:
      capacity: 8
      values: [ann, bo]
