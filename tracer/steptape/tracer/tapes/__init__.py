"""A session in one portable text file."""

from steptape.tracer.tapes.dump import dump_tape
from steptape.tracer.tapes.limits import MAX_FILE_BYTES
from steptape.tracer.tapes.load import Tape, load_tape, read_tape_file

__all__ = ["MAX_FILE_BYTES", "Tape", "dump_tape", "load_tape", "read_tape_file"]
