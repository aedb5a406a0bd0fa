apiVersion: v2
name: agones
description: Stands in for an Agones release. It has the names that a migration touches, and runs nothing.
version: 1.60.0
