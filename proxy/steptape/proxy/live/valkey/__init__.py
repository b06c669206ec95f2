"""The live state of a team: Valkey, standalone or Cluster. Every command and script touches one key."""
