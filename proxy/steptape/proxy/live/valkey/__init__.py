"""The live state of a team: Valkey, standalone or Cluster. A request's commands each touch one key."""
