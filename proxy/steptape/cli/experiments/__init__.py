"""The parts of `steptape experiment`."""
