# Ten spare servers on weekend evenings in Paris, and two the rest of the time.
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: udp-game
spec:
  fleetName: udp-game
  policy:
    type: Chain
    chain:
      - id: weekend
        type: Schedule
        schedule:
          activePeriod: {timezone: Europe/Paris, startCron: "0 18 * * fri,sat", duration: 6h}
          policy:
            type: Buffer
            buffer: {bufferSize: 10, maxReplicas: 100}
      - id: usual
        type: Buffer
        buffer: {bufferSize: 2, maxReplicas: 50}
