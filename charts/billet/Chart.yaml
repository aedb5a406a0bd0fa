apiVersion: v2
name: billet
description: Finds a game server for a match, in whichever region should host it
type: application
version: 0.1.0
appVersion: 0.1.0
# The admission policies use CEL that is tested from 1.34. The "-0" admits providers' own versions.
kubeVersion: ">=1.34.0-0"
keywords: [game-servers, agones, multi-cluster]
