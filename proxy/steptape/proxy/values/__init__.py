"""The frozen values that the stages take and give. Nothing here does I/O."""
